"""A leg's arms on this host: their weights, GPUs and processes, and a router's own counts."""

import asyncio
import contextlib
import dataclasses
import fcntl
import os
import tempfile
import uuid
from array import array
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from pytest_abgate.errors import RunError
from pytest_abgate.host import gpus as host_gpus
from pytest_abgate.host import programs
from pytest_abgate.host.environment import expand, inherited
from pytest_abgate.host.event_loop import first_of
from pytest_abgate.host.ports import Ports
from pytest_abgate.host.reservation import GpuReservation
from pytest_abgate.legs.schema import Arm
from pytest_abgate.models import weights
from pytest_abgate.models.files import write_playback_folder
from pytest_abgate.plan import launches
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.paid_models import billed_models
from pytest_abgate.records import ArmRecord, Gpu, Program, Role, RouterCounts
from pytest_abgate.run.held_arms import HeldArms
from pytest_abgate.run.running_arm import ProcessSettings, RunningArm
from pytest_abgate.scripted.mailbox import Mailbox, new_ticket
from pytest_abgate.stacks.kind import Kind, Launch, RouterReading
from pytest_abgate.stacks.scripting import headers_with
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Endpoint
from pytest_abgate.tap.health import Health
from pytest_abgate.tap.providers import key_from
from pytest_abgate.verdict.run_records import routing_since
from pytest_abgate.wire.chat import CHAT
from pytest_abgate.wire.completions import COMPLETIONS

_SIGN_OF_LIFE_SECONDS = 30
_EVERY_SECONDS = 15
"""How often the counts are saved, so that a run that is killed loses few of them."""


def arm_health(plan: LegPlan, role: Role, launch: Launch, client: Client) -> Health:
    """Make the object that probes a launched arm and knows whether it is alive."""
    arm = plan.leg.arm(role)
    key, billed = key_from(arm.api_key_env), billed_models(plan, role)
    # Where one failed request is proof of a defect, it must not be taken for the close of an idle connection.
    reuses = not plan.suite.always_scripted
    wire = COMPLETIONS if plan.suite.checks_engines else CHAT
    endpoint = Endpoint(arm.model, launch.url, key, wire=wire, reuses_connections=reuses, billed_models=billed)
    plays_back = plan.arms[role].backend == "playback"
    if plays_back:
        # The engine would otherwise take a probe for a request that has lost its ticket.
        endpoint = dataclasses.replace(endpoint, headers=headers_with(new_ticket()))
    path = (launch.steps[-1].ready_path if launch.steps else None) or "/health"
    # A probe would be counted by a router, and would disturb a measurement of speed.
    is_router = bool(plan.arms[role].kind.stats_paths)
    return Health(
        client,
        endpoint,
        plan.leg.request_timeout,
        health_url=_root_of(launch.url) + path,
        spare=is_router or plan.suite.needs_quiet_arms,
        is_router=is_router,
        # A frontend over playback has no network or GPU to lose, and if it dies, the cross-check stops.
        can_have_outages=not plays_back,
    )


@contextlib.contextmanager
def naming_arm(plan: LegPlan, role: Role) -> Iterator[None]:
    """Put the arm's name in front of any `RunError` that is raised inside."""
    try:
        yield
    except RunError as error:
        raise RunError(f"{plan.leg.title(role)} {error}", arm=role, line=error.line) from None


class ArmPool:
    """Starts, watches and stops a leg's arms, and holds their GPUs and ports.

    With `held`, it attaches to the arms of `abgate up` and starts none.
    """

    def __init__(
        self, plan: LegPlan, client: Client, logs: Path, note: Callable[[str], None], held: HeldArms | None
    ) -> None:
        self._plan = plan
        self._client = client
        self._logs = logs
        self._note = note
        self._held = held
        self._attachment = held.lock(fcntl.LOCK_SH) if held else None
        self._ports = Ports()
        self._reservation = GpuReservation(f'abgate leg "{plan.leg.name}"', plan.leg.lock_timeout, note)
        self._scratch = tempfile.TemporaryDirectory(prefix="abgate-")
        self._weights: dict[Role, Path] = {}
        self._gpus: dict[Role, list[Gpu]] = {}
        self._running: dict[Role, RunningArm] = {}
        self.mailboxes: dict[Role, Path] = dict(held.mailboxes) if held else {}
        """The folder through which each arm's engine hands over token ids."""

    def source(self, role: Role) -> Path:
        """The folder from which an arm loads its model."""
        return Path(self._plan.arms[role].source(self._weights.get(role)))

    def prepare_playback(self, role: Role, kept: Path, answer_to_probes: "array[int]") -> None:
        """Have an arm load a recording's `kept` model files, and play recorded outputs back once it is started."""
        folder = self._weights[role] = Path(self._scratch.name, f"{role}-model")
        write_playback_folder(kept, self._plan.leg.arm(role), folder)
        Mailbox(self._new_mailbox(role)).start_playback(answer_to_probes)

    def _new_mailbox(self, role: Role) -> Path:
        folder = self.mailboxes[role] = Path(self._scratch.name, f"{role}-mailbox")
        folder.mkdir()
        return folder

    async def fetch_weights(self, roles: Collection[Role], earlier: Mapping[Role, ArmRecord] | None = None) -> None:
        """Download the arms' weights. Call this before `reserve`, since a download can take an hour.

        `earlier` has the arms' records from an earlier sitting of the run, whose commits are kept.
        """
        if self._held:
            return
        arms = self._plan.leg.arms
        models = {role: (arm.model, weights.revision_of(arm)) for role, arm in arms.items()}
        commits = {models[role]: record.commit for role, record in (earlier or {}).items() if record.commit}
        downloads: dict[tuple[str, str | None], Path] = {}
        for role in roles:
            arm, model = arms[role], models[role]
            if self._plan.arms[role].backend != "weights":
                continue
            if model not in downloads and not weights.staged(arm):
                downloads[model] = await self._download(
                    weights.at_commit(arm, commits[model]) if model in commits else arm
                )
            self._weights[role] = weights.staged(arm) or downloads[model]

    async def _download(self, arm: Arm) -> Path:
        if not weights.on_disk(arm):
            self._note(f"downloading {arm.model}, once for both arms")
        environment = inherited(self._plan.key_variables) | expand(arm.env)
        fetched = await weights.download(arm, environment, self._logs / "download.log", self._plan.secrets.values)
        if fetched.notice:
            self._note(fetched.notice)
        return fetched.folder

    async def reserve(self, roles: Collection[Role]) -> None:
        """Lock the servers that are to be measured, and the arms' GPUs.

        Both arms' GPUs are locked at once, so that a sequential leg keeps them between its arms.
        """
        leg = self._plan.leg
        if self._plan.suite.needs_quiet_arms:
            measured = [getattr(leg.arm(role), "url", None) for role in roles]
        else:
            measured = [leg.arm(role).exclusive for role in roles]
        await self._reservation.take_servers(url for url in measured if url)
        wanted = {role: () if self._held else self._plan.arms[role].gpus for role in roles}
        visible = await asyncio.to_thread(host_gpus.visible_gpus) if any(wanted.values()) else None
        counts = {role: count for role, count in wanted.items() if isinstance(count, int)}
        self._gpus = {
            role: host_gpus.numbered(each, visible) for role, each in wanted.items() if not isinstance(each, int)
        }
        listed = [gpu for each in self._gpus.values() for gpu in each]
        in_turn = leg.mode == "sequential"
        # Arms that take turns use the same GPUs, so only what the listed ones leave short is picked.
        to_pick = max(max(counts.values(), default=0) - len(listed), 0) if in_turn else sum(counts.values())
        on_cpus = all(leg.arm(role).device == "cpu" for role in roles)
        host_lock = None if self._held or self._plan.scripting.everything or on_cpus else leg.host_lock
        picked = await self._reservation.take(listed, to_pick, visible or (), host_lock)
        for role, count in counts.items():
            if in_turn:
                self._gpus[role] = (listed + picked)[:count]
            else:
                self._gpus[role], picked = picked[:count], picked[count:]

    async def start(self, role: Role) -> RunningArm:
        """Start the arm once its GPUs are idle, and wait until it is ready."""
        arm, gpus = self._plan.leg.arm(role), self._gpus[role]
        await self._reservation.wait_until_idle(gpus, clear=self._plan.leg.clear_gpus)
        if self._held:
            tokens = launches.preview(self._plan, role, self.mailboxes.get(role)).tokens
            launch = Launch(self._held.urls[role], tokens=tokens)
        else:
            if role in self._plan.tokens.recorded and role not in self.mailboxes:
                self._new_mailbox(role)
            fetched, mailbox = self._weights.get(role), self.mailboxes.get(role)
            launch = launches.launch(
                self._plan, role, gpus, self._ports.take, self._scratch.name, fetched, mailbox=mailbox
            )
        environment = inherited(self._plan.key_variables)
        environment["PATH"] = programs.search_path(arm.venv)
        if arm.api_key_env and arm.api_key_env in os.environ:
            environment[arm.api_key_env] = os.environ[arm.api_key_env]
        settings = ProcessSettings(
            environment,
            self._logs / role,
            self._plan.secrets.values,
            venv=arm.venv,
            locks=self._reservation.descriptors(gpus),
            # Without weights there is nothing to wind down.
            grace=2.0 if self._plan.scripting.arms else 10.0,
            uses=self._plan.arms[role].uses,
            arm_keys=arm.model_dump_json(),
        )
        if launch.steps:
            where = f" on GPU {', '.join(str(gpu.number) for gpu in gpus)}" if gpus else ""
            if arm.device == "cpu":
                where = " on the CPU"
            if self._plan.arms[role].backend == "playback":
                where = " over the recorded tokens"
            self._note(f"starting {self._plan.leg.title(role)}{where}")
        with naming_arm(self._plan, role):
            health = arm_health(self._plan, role, launch, self._client)
            running = self._running[role] = RunningArm(launch, health, self._client, settings)
            await first_of(running.start(arm.startup_timeout), self._show_signs_of_life(role))
        return running

    async def _show_signs_of_life(self, role: Role) -> None:
        while True:
            await asyncio.sleep(_SIGN_OF_LIFE_SECONDS)
            self._note(f"{self._plan.leg.title(role)} is still starting; {self._running[role].sign_of_life}")

    async def restart_gateway(self, role: Role) -> None:
        """Start the arm's gateway anew, and leave the processes behind it running."""
        with naming_arm(self._plan, role):
            await self._running[role].restart_gateway(self._plan.leg.arm(role).startup_timeout)

    async def watch(self, role: Role) -> None:
        """Wait for as long as the arm lives, and raise `RunError` when it dies."""
        with naming_arm(self._plan, role):
            await self._running[role].watch()

    async def describe(self, role: Role) -> ArmRecord:
        """Return the manifest's record of an arm that has started."""
        if self._held:
            return self._held.arms[role]
        launch, kind = self._running[role].launch, self._plan.arms[role].kind
        record = launches.describe(self._plan, role, launch, self._gpus[role])
        if role in self._weights:
            record = record.model_copy(update={"commit": weights.commit_of(self._weights[role])})
        # A router that is attached or built from source tells its version only once it is up.
        if version := (await _read_router(self._client, kind, launch.url)).version:
            *others, last = record.programs or [Program(name=kind.name, command=f"# attached at {launch.url}")]
            record = record.model_copy(update={"programs": (*others, last.model_copy(update={"version": version}))})
        return record

    async def stop(self, role: Role) -> None:
        """Stop the arm, and give back the GPUs that the other arm will not need. The last arm gives back the host."""
        if role in self._running:
            await self._running[role].stop()
        self._gpus.pop(role, None)
        self._reservation.keep_only([gpu for gpus in self._gpus.values() for gpu in gpus])
        if not self._gpus:
            self._reservation.release()

    async def close(self) -> None:
        await asyncio.gather(*(running.stop() for running in self._running.values()))
        self._reservation.release()
        self._ports.release()
        self._scratch.cleanup()
        if self._attachment:
            self._attachment.close()


def _root_of(url: str) -> str:
    return url.removesuffix("/v1")


async def _read_router(client: Client, kind: Kind[Any], url: str) -> RouterReading:
    """Fetch the arm's statistics pages, and return the version and counts that its kind reads in them."""
    return kind.reading({path: await client.page(_root_of(url) + path) for path in kind.stats_paths})


@contextlib.asynccontextmanager
async def counting(
    client: Client, kind: Kind[Any], url: str, role: Role, keep: Callable[[RouterCounts], None]
) -> AsyncIterator[None]:
    """Call `keep` with the router's counts since the block began, at intervals and once more at its end."""
    before, sitting = (await _read_router(client, kind, url)).routing, uuid.uuid4().hex[:8]
    if before is None:
        yield
        return

    async def read() -> None:
        now = (await _read_router(client, kind, url)).routing
        # Counts that fell are those of a proxy that was restarted.
        if now and now.requests >= before.requests:
            keep(RouterCounts(arm=role, sitting=sitting, routing=routing_since(before, now)))

    async def keep_reading() -> None:
        while True:
            await asyncio.sleep(_EVERY_SECONDS)
            with contextlib.suppress(OSError):
                await read()

    reader = asyncio.create_task(keep_reading())
    try:
        yield
    finally:
        reader.cancel()
        await read()
