"""Makes a suite's players, and keeps their mistakes from passing for ours or for an arm's."""

import contextlib
import hashlib
import math
import os
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path

from pytest_abgate.arms.environment import inherited
from pytest_abgate.errors import AbgateError, RunError
from pytest_abgate.host.places import lock_dir
from pytest_abgate.judge.turns import read_turn
from pytest_abgate.records import Exchange, PairKey, Role
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.suites.endings import EpisodeResult, HarnessFailed, Scored, Skipped, Unmeasured, UnusableReply
from pytest_abgate.suites.protocol import EpisodeRequest, PlayerContext, SharedWorker
from pytest_abgate.suites.suite import Played


def player_context(
    resolved: ResolvedLeg, role: Role, keys: Iterable[PairKey], logs: Path, *, hold: bool = False
) -> PlayerContext:
    """Make the context for the player of these pairs. With `hold`, the player keeps its worker up for other runs."""
    leg, catalog = resolved.leg, resolved.tasks.catalog
    # A shared worker serves only the runs that would have started the same one.
    harness = (leg.harness_venv, leg.harness_env, catalog.harness, catalog.fingerprints)
    identity = (os.getuid(), lock_dir(), leg.name, *harness)
    return PlayerContext(
        role=role,
        tasks=list(dict.fromkeys(resolved.tasks.by_key[key.task_key] for key in keys)),
        environment=inherited(resolved.key_variables),
        log=logs / f"{role}-harness.log",
        secrets=resolved.secrets.values,
        scripted=resolved.scripting.arms,
        added_faults=resolved.faults.added,
        shared_worker=SharedWorker(f"abgate-harness-{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}", hold),
    )


class GuardedPlayer:
    """A suite's player, whose exceptions become endings. Only a `RunError`, raised on purpose, ends the run."""

    def __init__(self, resolved: ResolvedLeg, context: PlayerContext) -> None:
        self._player = resolved.suite.player(resolved.leg, context)
        self._log = context.log
        self._secrets = resolved.secrets
        self._catalogue = resolved.faults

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
        if isinstance(result, Played):
            result = result.as_ending()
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
