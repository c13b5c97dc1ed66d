"""A run's phases: check, fetch, lock, and then for each arm start, play, replay and stop. The cross-check is last."""

import asyncio
import contextlib
import functools
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pytest_abgate.errors import AbgateError, RunError
from pytest_abgate.host.event_loop import first_error, first_of
from pytest_abgate.judge import replay
from pytest_abgate.models.files import small_files
from pytest_abgate.plan.changes import changed_versions
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.paid_models import billed_models, prices_of
from pytest_abgate.records import ROLES, Charge, Ending, Episode, PairKey, Replayed, Role, RouterCounts, Routing
from pytest_abgate.run import held_arms
from pytest_abgate.run.cross_check import CrossCheck, require_one_tokenizer
from pytest_abgate.run.episodes import EpisodeRunner, EpisodeServices
from pytest_abgate.run.players import GuardedPlayer, Simulators, player_context
from pytest_abgate.run.pool import ArmPool, counting
from pytest_abgate.run.preflight import Preflight, require_passed
from pytest_abgate.run.progress import ArmProgress, Progress
from pytest_abgate.run.replay import Replayer
from pytest_abgate.run.running_arm import RunningArm
from pytest_abgate.stats.scores import EarlyStop
from pytest_abgate.store.writer import EpisodeSaver, RunWriter
from pytest_abgate.tap.budget import Budget
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.server import Tap
from pytest_abgate.verdict.run_records import RunRecords, routing_since


@dataclass(frozen=True)
class RunEvents:
    """The callbacks through which a run tells its caller what has happened. They run on the `LegRunner`'s thread."""

    arm_ready: Callable[[Role, str], None]
    pair_done: Callable[[PairKey], None]
    settled: Callable[[], None]
    """Is called once the results are final. Arms may still be up for users' tests."""
    episodes_done: Callable[[], None] = lambda: None
    """Is called, on another thread, when only the cross-check is left of a run that has played episodes."""


class LegRunner:
    """Takes one leg through all its phases, from the first check until its arms have stopped."""

    def __init__(
        self,
        plan: LegPlan,
        writer: RunWriter,
        records: RunRecords,
        events: RunEvents,
    ) -> None:
        self.progress = Progress(
            {role: ArmProgress() for role in plan.live_players}, sequential=plan.leg.mode == "sequential"
        )
        self.unused_by_tests = {role: asyncio.Event() for role in ROLES}
        """An event for each arm, which is set once no user's test needs that arm."""
        self.stopping: set[Role] = set()
        """The arms that are stopping or have stopped."""
        self._plan, self._writer, self._records, self._events = plan, writer, records, events
        self._tracker = PairTracker(records)
        self._saver = EpisodeSaver(writer, records.add)
        self._budget = Budget(prices_of(plan), writer.charges(), writer.add_charge)
        self._roles_with_work = {
            role for role in plan.live_players if records.has_work(role) and not self._tracker.clear
        }
        """The arms that still have episodes to play or requests to replay."""
        self._interrupted = asyncio.Event()
        self._verdict_clear = asyncio.Event()
        """Is set when the run may stop early, since the remaining tasks cannot change its verdict."""
        self._samples_drawn = asyncio.Event()
        """Is set once the requests to replay have been picked from the baseline's episodes."""
        self._first_arm_stopped = asyncio.Event()
        """Is set when the first arm has stopped or is not needed. A sequential leg's second arm waits for this."""
        self._out_of_the_way = {role: asyncio.Event() for role in plan.players}
        """An event for each arm, which is set once its work is done and it has stopped, or is held for users' tests."""
        self._players: dict[Role, GuardedPlayer] = {}
        self._both_arms_up = asyncio.Barrier(len(self._roles_with_work) or 1)
        self._interrupt_reason = ""
        self._is_settled = False
        self.failure: str | None = None
        """The reason why the run stopped. It is set even if the results were final by then."""

    def interrupt(self, reason: str) -> None:
        self._interrupt_reason = self._interrupt_reason or reason
        self._interrupted.set()

    async def run(self) -> None:
        """Run the leg, and stop all that was started. An error in a phase is not raised, but kept in `failure`."""
        async with contextlib.AsyncExitStack() as cleanup:
            try:
                await first_of(self._run_phases(cleanup), self._until_interrupted())
            except Exception as group:
                self._fail(first_error(group))
            self.progress.phase = "stopping"
            await self._saver.flush()
            self._settle()

    async def _until_interrupted(self) -> None:
        await self._interrupted.wait()
        raise RunError(self._interrupt_reason)

    def _fail(self, error: BaseException) -> None:
        """Keep the error as the run's failure, and as its ending unless the results were already decided."""
        if isinstance(error, AbgateError):
            reason = str(error)
        elif isinstance(error, OSError):
            reason = f"{error.strerror or error} (writing to {self._writer.path}). Mend that, and use --leg-resume."
        else:
            reason = "an error in pytest-abgate itself:\n" + "".join(traceback.format_exception(error))
        # A report is read on another host, so it names a log by its place in the run's folder.
        self.failure = self._plan.secrets.redact(reason.replace(f"log: {self._writer.path}/", "log: "))
        if not (self._is_settled or self._tracker.clear):
            arm = next((role for role in ROLES if role == getattr(error, "arm", None)), None)
            line = getattr(error, "line", None)
            self._records.ending = Ending(reason=self.failure, arm=arm, phase=self._current_phase(arm), line=line)

    def _current_phase(self, arm: Role | None) -> str:
        arms = self.progress.arms
        return self.progress.phase or arms.get(arm or "candidate", arms.get("baseline", ArmProgress())).phase

    def _settle(self) -> None:
        """Declare the results final, and write the run's ending if it has one. Only the first call counts."""
        if not self._is_settled:
            self._is_settled = True
            with contextlib.suppress(OSError):
                self._writer.free_reserve()
                if self._records.ending:
                    self._writer.write_ending(self._records.ending)
            self._events.settled()

    async def _run_phases(self, cleanup: contextlib.AsyncExitStack) -> None:
        """Run each arm that is needed, and then the cross-check."""
        plan = self._plan
        for key in self._tracker.finished_before():
            self._report_if_complete(key)
        roles = [
            role
            for role in plan.live_players
            if role in self._roles_with_work or not self.unused_by_tests[role].is_set()
        ]
        async with asyncio.TaskGroup() as group:
            group.create_task(self._finish(set(self._roles_with_work)))
            if roles:
                await self._run_arms(roles, cleanup)

    async def _finish(self, working: set[Role]) -> None:
        """Do the cross-check, if the run has one, once these arms have done their work. Then the results are final."""
        for role in working:
            await self._out_of_the_way[role].wait()
        if self._records.to_cross_check():
            if self._plan.players:
                await asyncio.to_thread(self._events.episodes_done)
            await CrossCheck(self._plan, self._writer, self._records, self.progress, self._pair_checked).run()
        self._settle()

    async def _run_arms(self, roles: list[Role], cleanup: contextlib.AsyncExitStack) -> None:
        """Do the checks, fetch the weights, reserve the GPUs, and run each of these arms."""
        plan, logs, note = self._plan, self._writer.logs, self.progress.notes.put
        missing = {role: self._records.missing(role) for role in self._roles_with_work}
        for role, keys in missing.items():
            self.progress.arms[role].begin("waiting", len(self._records.manifest.pairs), self._count_done(keys))
        attached = await held_arms.attach(plan, note)

        client, tap = Client(plan.secrets), Tap()
        client.budget, client.stop_run = self._budget, self.interrupt
        cleanup.push_async_callback(client.close)
        simulators = Simulators(plan, client, logs)
        pool = ArmPool(plan, client, logs, note, attached)
        self._players = {
            role: GuardedPlayer(plan, player_context(plan, role, keys, logs)) for role, keys in missing.items() if keys
        }
        closers = [pool.close, simulators.close, *(player.stop for player in self._players.values())]
        await tap.start()
        cleanup.push_async_callback(tap.stop)
        cleanup.push_async_callback(lambda: asyncio.gather(*(close() for close in closers)))

        tasks = [plan.tasks.by_key[key.task_key] for keys in missing.values() for key in keys]
        preflight = Preflight(plan, client, simulators, self._writer.path, note)
        to_check = [*(() if attached else roles), *plan.tokens.idle]
        require_passed(await preflight.run(to_check, tasks, self._players.values()))
        self.progress.phase = "fetching weights"
        await pool.fetch_weights(roles, {role: self._records.manifest.arm(role) for role in plan.roles})
        if plan.tokens.frontends:
            require_one_tokenizer(map(pool.source, roles))
        self.progress.phase = "waiting for GPUs"
        await pool.reserve(roles)
        self.progress.phase = ""

        services = EpisodeServices(plan, client, tap, simulators, self._saver, self._records, self._episode_finished)
        if plan.in_turn[0] not in roles:
            self._first_arm_stopped.set()
        if self._records.samples is not None:
            self._samples_drawn.set()
        async with asyncio.TaskGroup() as group:
            for role in roles:
                group.create_task(self._run_arm(role, pool, services))

    def _count_done(self, missing: list[PairKey]) -> int:
        return len(self._records.manifest.pairs) - len(missing)

    async def _run_arm(self, role: Role, pool: ArmPool, services: EpisodeServices) -> None:
        """Start one arm, do its work, hold it while users' tests need it, and stop it."""
        arm_progress = self.progress.arms[role]
        is_first = role == self._plan.in_turn[0]
        if self.progress.sequential and not is_first:
            await self._first_arm_stopped.wait()
        if self._plan.suite.checks_engines and not self._records.playable(role):
            # The candidate gave nothing to score, so the baseline's weights are not worth loading.
            self._out_of_the_way[role].set()
            return
        arm_progress.phase = "starting"
        arm = await pool.start(role)
        described = await pool.describe(role)
        if changed := next(changed_versions(role, self._records.manifest.arm(role), described), None):
            raise RunError(f"cannot resume: {changed}. Undo that, or start a new run.", arm=role)
        if role in self._records.manifest.rules.recorded:
            kept = await asyncio.to_thread(_keep_model_files, pool.source(role), self._writer)
            described = described.model_copy(update={"model_files": kept})
        manifest = self._records.manifest = self._records.manifest.model_copy(update={role: described})
        self._writer.write_manifest(manifest)
        self._events.arm_ready(role, arm.launch.url)
        if role in self._roles_with_work:
            await first_of(pool.watch(role), self._play_and_replay(role, arm, services), self._verdict_clear.wait())
            await self._saver.flush()
            self._roles_with_work.remove(role)
        # The cross-check waits for the GPUs to be free, but not for a test, which may itself wait for the summary.
        if not self.unused_by_tests[role].is_set() or not self._records.to_cross_check():
            self._out_of_the_way[role].set()
        arm_progress.phase = "held for tests"
        await self.unused_by_tests[role].wait()
        self.stopping.add(role)
        arm_progress.phase = "stopping"
        stops = [pool.stop(role)]
        if role in self._players:
            stops.append(self._players[role].stop())
        await asyncio.gather(*stops)
        arm_progress.phase = "done"
        self._out_of_the_way[role].set()
        if is_first:
            self._first_arm_stopped.set()

    async def _play_and_replay(self, role: Role, arm: RunningArm, services: EpisodeServices) -> None:
        """Play the arm's missing episodes, and then send it a sample of the baseline's requests."""
        records, arm_progress = self._records, self.progress.arms[role]
        if self._plan.suite.needs_quiet_arms and not self.progress.sequential:
            arm_progress.phase = "waiting for the other arm"
            await self._both_arms_up.wait()
        if keys := records.playable(role):
            arm_progress.begin("episodes", len(records.manifest.pairs), self._count_done(keys))
            async with counting(
                services.client, self._plan.arms[role].kind, arm.launch.url, role, self._add_router_counts
            ):
                await EpisodeRunner(services, role, arm, self._players[role], arm_progress).run(keys)
        if not records.manifest.rules.replay_turns:
            return
        if role == "baseline" and records.samples is None:
            episodes = [episode for (its_role, _), episode in records.episodes.items() if its_role == role]
            records.samples = replay.draw(episodes, records.manifest.rules.replay_turns)
            self._writer.write_samples(records.samples)
            self._samples_drawn.set()
        arm_progress.phase = "waiting for the baseline"
        await self._samples_drawn.wait()
        samples, total = records.unreplayed(role), len(records.samples or ())
        arm_progress.begin("replay", total, total - len(samples))

        wire_of = functools.partial(records.wire, "baseline")
        await Replayer(self._plan, services.client, role, arm.health, wire_of, self._add_replay).run(samples)

    def _episode_finished(self, episode: Episode) -> None:
        if self._tracker.add(episode):
            self._report_if_complete(episode.key)
        if self._tracker.clear:
            self._verdict_clear.set()

    def _report_if_complete(self, key: PairKey) -> None:
        """Report a pair whose episodes are done, unless it has an arm that only the cross-check tests."""
        if not self._records.manifest.rules.rests_on_its_check or self._records.is_complete(key):
            self._events.pair_done(key)

    def _pair_checked(self, key: PairKey) -> None:
        if self._records.manifest.rules.rests_on_its_check:
            self._events.pair_done(key)

    def _add_router_counts(self, router_counts: RouterCounts) -> None:
        """Keep a router's counts, and pay for its classifier's new tokens, which no reply's usage holds."""
        self._writer.add_router_counts(router_counts)
        before = self._records.router_counts.get((router_counts.arm, router_counts.sitting), Routing())
        if billed_models(self._plan, router_counts.arm):
            for model, new in routing_since(before, router_counts.routing).classifiers.items():
                self._budget.add(Charge(model=model, prompt=new.prompt, completion=new.completion))
        self._records.router_counts[router_counts.arm, router_counts.sitting] = router_counts.routing

    async def _add_replay(self, replayed: Replayed) -> None:
        await asyncio.to_thread(self._writer.add_replay, replayed)
        self._records.replays[replayed.arm, replayed.sample] = replayed
        self.progress.arms[replayed.arm].done += 1


class PairTracker:
    """Tracks which episodes are final, and gives each finished task to the test for an early stop."""

    def __init__(self, records: RunRecords) -> None:
        self._records = records
        rules = records.manifest.rules
        self._final: set[tuple[Role, PairKey]] = {
            (role, key)
            for role in records.manifest.roles
            for key in records.manifest.pairs
            if records.is_settled(role, key)
        }
        self._early_stop = EarlyStop(rules.tolerance)
        # Tasks are counted in the leg's order and not as they finish, so that timing cannot change the result.
        self._uncounted = list(records.trials().values())[::-1] if rules.stop_early and records.manifest.judged else []
        """The pairs of each task that is still to be counted, with the next task last."""
        self._counted = 0
        self.clear = False
        """Whether the verdict is a regression, whatever the remaining tasks give."""
        self._count_finished_tasks()

    def _complete(self, key: PairKey) -> bool:
        return all((role, key) in self._final for role in self._records.manifest.players)

    def finished_before(self) -> list[PairKey]:
        """Return the pairs that are already complete, as some are when a run is resumed."""
        return [key for key in self._records.manifest.pairs if self._complete(key)]

    def add(self, episode: Episode) -> bool:
        """Take an episode's last attempt, and return whether it completes its pair."""
        self._final.add((episode.arm, episode.key))
        self._count_finished_tasks()
        return self._complete(episode.key)

    def _count_finished_tasks(self) -> None:
        while self._uncounted and not self.clear and all(map(self._complete, self._uncounted[-1])):
            if rewards := self._records.rewards(self._uncounted.pop()):
                self._counted += 1
                if self._early_stop.add(rewards):
                    self.clear = True
                    self._records.ending = Ending(
                        reason="the run stopped early, its verdict being clear", stopped_after=self._counted
                    )


def _keep_model_files(source: Path, writer: RunWriter) -> str | None:
    """Copy the files from the model's folder, and return the name of the copy. Return None if that failed.

    With its model's small files, a recording needs nothing outside the run's folder.
    """
    try:
        files = small_files(source)
        return writer.add_model_files(files) if files else None
    except OSError:
        return None
