"""A run's phases: check, fetch, lock, and then for each arm start, play, replay and stop."""

import asyncio
import contextlib
import functools
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from pytest_abgate.arms.lifecycle import RunningArm
from pytest_abgate.diagnose import replay
from pytest_abgate.errors import AbgateError, RunError
from pytest_abgate.records import ROLES, Ending, Episode, Metered, PairKey, Replayed, Role
from pytest_abgate.run import held
from pytest_abgate.run.fleet import Fleet
from pytest_abgate.run.lane import Lane, Stage
from pytest_abgate.run.manifest import changed_versions
from pytest_abgate.run.meter import metering
from pytest_abgate.run.preflight import Preflight, require_passed
from pytest_abgate.run.progress import Progress, Tally
from pytest_abgate.run.racing import first_error, first_of
from pytest_abgate.run.replayer import Replayer
from pytest_abgate.run.results import Results
from pytest_abgate.run.scoreboard import Scoreboard
from pytest_abgate.run.setup import Setup
from pytest_abgate.run.simulators import Simulators
from pytest_abgate.store.saver import Saver
from pytest_abgate.store.writer import RunWriter
from pytest_abgate.suites.suite import Player
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.server import Tap


@dataclass(frozen=True)
class Listener:
    """Called on the engine's thread."""

    arm_ready: Callable[[Role, str], None]
    pair_done: Callable[[PairKey], None]
    settled: Callable[[], None]
    """The results are final. Arms may still be up for users' tests."""


class Engine:
    def __init__(
        self, setup: Setup, writer: RunWriter, results: Results, episode_timeout: float | None, listener: Listener
    ) -> None:
        self.progress = Progress({role: Tally() for role in setup.roles}, sequential=setup.leg.mode == "sequential")
        self.unleased = {role: asyncio.Event() for role in ROLES}
        """Set while no user's test needs the arm."""
        self.stopping: set[Role] = set()
        self._setup, self._writer, self._results, self._listener = setup, writer, results, listener
        self._episode_timeout = episode_timeout
        self._scoreboard = Scoreboard(results)
        self._saver = Saver(writer, results.add)
        self._working = {role for role in setup.roles if results.has_work(role) and not self._scoreboard.clear}
        self._interrupted, self._enough, self._drawn, self._baseline_gone = (asyncio.Event() for _ in range(4))
        self._players: dict[Role, Player] = {}
        self._both_up = asyncio.Barrier(len(self._working) or 1)
        self._interruption = ""
        self._is_settled = False
        self.failure: str | None = None
        """Why the run stopped, also where its results were final by then."""

    def interrupt(self, reason: str) -> None:
        self._interruption = self._interruption or reason
        self._interrupted.set()

    async def run(self) -> None:
        async with contextlib.AsyncExitStack() as cleanup:
            try:
                await first_of(self._work(cleanup), self._until_interrupted())
            except Exception as group:
                self._fail(first_error(group))
            self.progress.phase = "stopping"
            await self._saver.flush()
            self._settle()

    async def _until_interrupted(self) -> None:
        await self._interrupted.wait()
        raise RunError(self._interruption)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, AbgateError):
            reason = str(error)
        elif isinstance(error, OSError):
            reason = f"{error.strerror or error} (writing to {self._writer.path}). Mend that, and use --leg-resume."
        else:
            reason = "an error in pytest-abgate itself:\n" + "".join(traceback.format_exception(error))
        self.failure = self._setup.secrets.redact(reason)
        if not self._is_settled and not self._scoreboard.clear:
            arm = next((role for role in ROLES if role == getattr(error, "arm", None)), None)
            line = getattr(error, "line", None)
            self._results.ending = Ending(reason=self.failure, arm=arm, phase=self._phase(arm), line=line)

    def _phase(self, arm: Role | None) -> str:
        return self.progress.phase or self.progress.arms[arm or "candidate"].phase

    def _settle(self) -> None:
        if not self._is_settled:
            self._is_settled = True
            with contextlib.suppress(OSError):
                self._writer.free_reserve()
                if self._results.ending:
                    self._writer.write_ending(self._results.ending)
            self._listener.settled()

    async def _work(self, cleanup: contextlib.AsyncExitStack) -> None:
        setup, logs, note = self._setup, self._writer.logs, self.progress.notes.put
        for key in self._scoreboard.finished_before():
            self._listener.pair_done(key)
        if not self._working:
            self._settle()
        roles = [role for role in setup.roles if role in self._working or not self.unleased[role].is_set()]
        if not roles:
            return
        missing = {role: self._results.missing(role) for role in self._working}
        for role, keys in missing.items():
            self.progress.arms[role].begin("waiting", len(self._results.manifest.pairs), self._done(keys))
        attached, notice = await asyncio.to_thread(held.find, setup)
        if notice:
            note(notice)

        client, tap = Client(setup.secrets), Tap()
        cleanup.push_async_callback(client.close)
        simulators = Simulators(setup, client, logs)
        fleet = Fleet(setup, client, logs, note, attached)
        self._players = {
            role: setup.suite.player(setup.leg, setup.seat(role, keys, logs)) for role, keys in missing.items() if keys
        }
        closers = [fleet.close, simulators.close, *(player.stop for player in self._players.values())]
        await tap.start()
        cleanup.push_async_callback(tap.stop)
        cleanup.push_async_callback(lambda: asyncio.gather(*(close() for close in closers)))

        tasks = [setup.tasks[key.task_key] for keys in missing.values() for key in keys]
        preflight = Preflight(setup, client, simulators, self._writer.path, note)
        require_passed(await preflight.run(() if attached else roles, tasks, self._players.values()))
        self.progress.phase = "fetching weights"
        await fleet.fetch_weights(roles)
        self.progress.phase = "waiting for GPUs"
        await fleet.claim(roles)
        self.progress.phase = ""

        stage = Stage(setup, client, tap, simulators, self._saver, self._results, self._episode_timeout, self._finished)
        if "baseline" not in roles:
            self._baseline_gone.set()
        if self._results.samples is not None:
            self._drawn.set()
        async with asyncio.TaskGroup() as group:
            for role in roles:
                group.create_task(self._serve(role, fleet, stage))

    def _done(self, missing: list[PairKey]) -> int:
        return len(self._results.manifest.pairs) - len(missing)

    async def _serve(self, role: Role, fleet: Fleet, stage: Stage) -> None:
        tally = self.progress.arms[role]
        if role == "candidate" and self.progress.sequential:
            await self._baseline_gone.wait()
        tally.phase = "starting"
        arm = await fleet.start(role)
        described = await fleet.describe(role)
        if changed := next(changed_versions(role, self._results.manifest.arm(role), described), None):
            raise RunError(f"cannot resume: {changed}. Undo that, or start a new run.", arm=role)
        manifest = self._results.manifest = self._results.manifest.model_copy(update={role: described})
        self._writer.write_manifest(manifest)
        self._listener.arm_ready(role, arm.launch.url)
        if role in self._working:
            await first_of(fleet.watch(role), self._use(role, arm, stage), self._enough.wait())
            await self._saver.flush()
            self._working.remove(role)
            if not self._working:
                self._settle()
        tally.phase = "held for tests"
        await self.unleased[role].wait()
        self.stopping.add(role)
        tally.phase = "stopping"
        await asyncio.gather(fleet.stop(role), *([self._players[role].stop()] if role in self._players else []))
        tally.phase = "done"
        if role == "baseline":
            self._baseline_gone.set()

    async def _use(self, role: Role, arm: RunningArm, stage: Stage) -> None:
        results, tally = self._results, self.progress.arms[role]
        if self._setup.suite.measures_speed and not self.progress.sequential:
            tally.phase = "waiting for the other arm"
            await self._both_up.wait()
        if keys := results.missing(role):
            tally.begin("episodes", len(results.manifest.pairs), self._done(keys))
            async with metering(stage.client, self._setup.kinds[role], arm.launch.url, role, self._metered):
                await Lane(stage, role, arm.health, self._players[role], tally).run(keys)
        if not results.manifest.rules.replay_turns:
            return
        if role == "baseline" and results.samples is None:
            episodes = [episode for (arm_, _), episode in results.episodes.items() if arm_ == role]
            results.samples = replay.draw(episodes, results.manifest.rules.replay_turns)
            self._writer.write_samples(results.samples)
            self._drawn.set()
        tally.phase = "waiting for the baseline"
        await self._drawn.wait()
        samples, total = results.unreplayed(role), len(results.samples or ())
        tally.begin("replay", total, total - len(samples))

        wire_of = functools.partial(results.wire, "baseline")
        await Replayer(self._setup, stage.client, role, arm.health, wire_of, self._replayed).run(samples)

    def _finished(self, episode: Episode) -> None:
        if self._scoreboard.add(episode):
            self._listener.pair_done(episode.key)
        if self._scoreboard.clear:
            self._enough.set()

    def _metered(self, metered: Metered) -> None:
        self._writer.add_metered(metered)
        self._results.metered[metered.arm, metered.sitting] = metered.routing

    async def _replayed(self, replayed: Replayed) -> None:
        await asyncio.to_thread(self._writer.add_replay, replayed)
        self._results.replays[replayed.arm, replayed.sample] = replayed
        self.progress.arms[replayed.arm].done += 1
