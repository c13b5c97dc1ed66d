"""Who takes part in an episode besides the arm: the suite's player, the user simulator and the judge."""

import asyncio
import contextlib
import dataclasses
import hashlib
import json
import math
import os
import traceback
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from pytest_abgate.errors import AbgateError, RunError
from pytest_abgate.host.environment import inherited
from pytest_abgate.host.places import lock_dir
from pytest_abgate.host.ports import LOOPBACK, Ports
from pytest_abgate.host.programs import own_program
from pytest_abgate.judge.turns import read_turn
from pytest_abgate.plan.leg_plan import SCRIPTED, LegPlan
from pytest_abgate.records import Exchange, PairKey, Party, Role, slug
from pytest_abgate.run.running_arm import ProcessSettings, RunningArm
from pytest_abgate.scripted.cue import TASK_HEADER
from pytest_abgate.stacks.kind import Launch, Step, local_url
from pytest_abgate.suites.protocol import (
    EpisodeRequest,
    EpisodeResult,
    HarnessFailed,
    PlayerContext,
    Scored,
    SharedWorker,
    Skipped,
    Task,
    Unmeasured,
    UnusableReply,
)
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Endpoint
from pytest_abgate.tap.health import Health
from pytest_abgate.tap.providers import endpoint_for


def player_context(
    plan: LegPlan, role: Role, keys: Iterable[PairKey], logs: Path, *, hold: bool = False
) -> PlayerContext:
    """Make the context for the player of these pairs. With `hold`, the player keeps its worker up for other runs."""
    leg, catalog = plan.leg, plan.tasks.catalog
    # A shared worker serves only the runs that would have started the same one.
    harness = (leg.harness_venv, leg.harness_env, catalog.harness, catalog.fingerprints)
    identity = (os.getuid(), lock_dir(), leg.name, *harness)
    return PlayerContext(
        role=role,
        tasks=list(dict.fromkeys(plan.tasks.by_key[key.task_key] for key in keys)),
        environment=inherited(plan.key_variables),
        log=logs / f"{role}-harness.log",
        secrets=plan.secrets.values,
        scripted=plan.scripting.arms,
        added_faults=plan.faults.added,
        token_api=plan.arms[role].kind.token_api,
        shared_worker=SharedWorker(f"abgate-harness-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}", hold),
    )


class GuardedPlayer:
    """A suite's player, whose exceptions become endings. Only a `RunError`, raised on purpose, ends the run."""

    def __init__(self, plan: LegPlan, context: PlayerContext) -> None:
        self._player = plan.suite.player(plan.leg, context)
        self._log = context.log
        self._secrets = plan.secrets
        self._catalogue = plan.faults

    async def start(self) -> None:
        try:
            await self._player.start()
        except AbgateError:
            raise
        except Exception as error:
            raise RunError(f"the suite's player did not start: {self._logged(error)} (log: {self._log})") from None

    async def stop(self) -> None:
        try:
            await self._player.stop()
        except Exception as error:
            self._logged(error)

    async def play(self, episode: EpisodeRequest, exchanges: Sequence[Exchange]) -> EpisodeResult:
        """Play one episode. `exchanges` is the list in which the tap records the episode's calls."""
        try:
            result: object = await self._player.play(episode)
        except RunError:
            raise
        except Exception as error:
            described = self._logged(error)
            # Playing it again after a faulty reply would give the arm a second chance.
            if exchanges and self._is_faulty(exchanges[-1]):
                return UnusableReply(described)
            return HarnessFailed(described, raised=True)
        if not isinstance(result, Scored | UnusableReply | HarnessFailed | Unmeasured | Skipped):
            return HarnessFailed(f"its player returned {result!r:.80}, and not an ending such as Scored(1.0)")
        if isinstance(result, Scored) and not _is_finite(result.reward):
            return Unmeasured(f"the suite gave the reward {result.reward!r:.80}, which is not a finite number")
        return result

    def _is_faulty(self, exchange: Exchange) -> bool:
        turn = read_turn(exchange, self._catalogue)
        return any(not self._catalogue[fault.name].harmless_to_scores for fault in turn.faults)

    def _logged(self, error: Exception) -> str:
        """Write the traceback to the harness's log, and return one line that names the error."""
        with contextlib.suppress(OSError), self._log.open("a", encoding="utf-8", errors="replace") as log:
            log.write(self._secrets.redact("".join(traceback.format_exception(error))))
        return f"{type(error).__name__}: {self._secrets.redact(str(error))}"[:500]


def _is_finite(reward: float) -> bool:
    try:
        return math.isfinite(reward)
    except TypeError:
        return False


def _task_name(task: Task) -> str:
    return f"{slug(task.domain)}/{slug(task.id)}"


class Simulators:
    """The endpoints of a run's user simulator and judge, with the scripted server if it plays either."""

    def __init__(self, plan: LegPlan, client: Client, logs: Path) -> None:
        self.parties: dict[Party, Health] = {}
        self._plan = plan
        self._client = client
        self._logs = logs
        self._ports = Ports()
        self._scripted: RunningArm | None = None

    async def connect(self, party: Party) -> Health:
        """Set up the endpoint of a simulator that a real model plays. Nothing is sent yet."""
        simulator = self._plan.scripting.simulators[party]
        assert simulator is not None
        endpoint = await asyncio.to_thread(endpoint_for, simulator)
        self.parties[party] = self._health(dataclasses.replace(endpoint, billed_models=(simulator.model,)))
        return self.parties[party]

    async def start_scripted(self, parties: Collection[Party]) -> None:
        """Start one scripted server that plays all these parties."""
        playbooks = self._logs / "playbooks.json"
        suite, port = self._plan.suite, self._ports.take()
        playbooks.write_text(
            json.dumps({_task_name(task): suite.playbook(task) for task in self._plan.tasks.by_key.values()})
        )
        argv = own_program("scripted.server", "--playbooks", str(playbooks), "--port", str(port))
        if all(self._plan.arms[role].backend == "weights" for role in self._plan.live_players):
            argv += ("--plain-words",)
        step = Step(SCRIPTED, argv, port)
        settings = ProcessSettings(inherited(self._plan.key_variables), self._logs / "simulator", (), grace=1)
        health = self._health(Endpoint(SCRIPTED, local_url(port)))
        self._scripted = RunningArm(Launch(local_url(port), (step,)), health, self._client, settings)
        try:
            await self._scripted.start(120)
        except RunError as error:
            raise RunError(f"the scripted user simulator {error}") from None
        for party in parties:
            self.parties[party] = self._health(Endpoint(SCRIPTED, f"http://{LOOPBACK}:{port}/{party}/v1"))

    def _health(self, endpoint: Endpoint) -> Health:
        return Health(self._client, endpoint, self._plan.leg.request_timeout, limit_tokens=False)

    def headers(self, task: Task) -> dict[str, str]:
        """Return the header that tells the scripted server which task it is playing, if that server is in use."""
        return {TASK_HEADER: _task_name(task)} if self._scripted else {}

    async def close(self) -> None:
        for health in self.parties.values():
            health.close()
        if self._scripted:
            await self._scripted.stop()
        self._ports.release()
