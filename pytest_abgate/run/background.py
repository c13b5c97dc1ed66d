"""Runs a `LegRunner` on a thread of its own, for callers that are not async."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from pytest_abgate.errors import RunError
from pytest_abgate.host.event_loop import PausingLoop
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.records import ROLES, PairKey, Role
from pytest_abgate.run.phases import LegRunner, RunEvents
from pytest_abgate.store.writer import RunWriter
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.run_records import RunRecords

_BATCH_SECONDS = 0.5


@dataclass(frozen=True)
class ReadyArm:
    """The name, address, model and GPUs of an arm that is up."""

    name: str
    base_url: str
    model: str
    gpus: list[int]
    api_key_env: str | None


class BackgroundRun:
    """A leg's run on a background thread. Every method is safe to call from any thread."""

    def __init__(
        self,
        plan: LegPlan,
        writer: RunWriter,
        users: Mapping[Role, Collection[str]],
        episodes_done: Callable[[Results], None],
    ) -> None:
        """Prepare the run.

        `users` has the node ids of the tests that will ask for each arm. An arm stays up until those are done.
        `episodes_done` is given the results so far, before the cross-check starts.
        """
        self.writer = writer
        records = RunRecords.load(writer)
        records.share_keys(plan.tasks.pairs)
        self.results = Results(records)
        self._plan = plan
        self._tests_needing = {role: set(users.get(role, ())) for role in ROLES}
        self._ready_arms: dict[Role, ReadyArm] = {}
        self._completed_pairs: queue.SimpleQueue[PairKey] = queue.SimpleQueue()
        self._state_changed = threading.Condition()
        self._settled = False
        """Whether the results are final. Arms may still be up for users' tests."""
        self._runner_ended = False
        events = RunEvents(
            self._arm_ready, self._completed_pairs.put, self._settle, lambda: episodes_done(self.results)
        )
        self._runner = LegRunner(plan, writer, records, events)
        self.progress = self._runner.progress
        self._roles_to_start = {role for role in plan.players if self._tests_needing[role] or records.has_work(role)}
        for role in ROLES:
            if not self._tests_needing[role]:
                self._runner.unused_by_tests[role].set()
        self._loop = PausingLoop()
        self._thread = threading.Thread(target=self._run_thread, name="abgate-engine", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def _run_thread(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._runner.run())
        finally:
            with self._state_changed:
                self._runner_ended = True
            self._settle()

    def _arm_ready(self, role: Role, url: str) -> None:
        arm, gpus = self._plan.leg.arm(role), self.results.manifest.arm(role).gpus
        with self._state_changed:
            self._ready_arms[role] = ReadyArm(arm.name, url, arm.model, [gpu.number for gpu in gpus], arm.api_key_env)
            self._state_changed.notify_all()

    def _settle(self) -> None:
        with self._state_changed:
            self._settled = True
            self._state_changed.notify_all()

    def _call_on_loop(self, action: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so there is nobody left to tell.
            self._loop.call_soon_threadsafe(action)

    def ready_arm(self, role: Role) -> ReadyArm:
        """Wait until the arm is ready. Raise `RunError` if the run has failed, or the arm will not be up."""
        with self._state_changed:
            if role in self._roles_to_start:
                self._state_changed.wait_for(
                    lambda: role in self._ready_arms or self._runner.failure or self._runner_ended
                )
            if self._runner.failure:
                raise RunError(self._runner.failure)
            if role not in self._ready_arms or role in self._runner.stopping:
                raise RunError(
                    f"the {role} is not up. Name {role}_arm among the test's arguments, so that the run waits for it."
                )
            return self._ready_arms[role]

    def done(self, nodeid: str) -> None:
        """Note that a user's test has ended, and release each arm that no other test needs."""
        for role in ROLES:
            if nodeid in self._tests_needing[role]:
                self._tests_needing[role].discard(nodeid)
                if not self._tests_needing[role]:
                    self.release(role)

    def release(self, role: Role) -> None:
        """Let the arm stop as soon as its own episodes and replay are done."""
        self._call_on_loop(self._runner.unused_by_tests[role].set)

    def pairs(self) -> Iterator[PairKey]:
        """Yield each pair as it completes, until the results are final."""
        while not (self._settled and self._completed_pairs.empty()):
            if self._completed_pairs.empty():
                # Reporting pairs in batches takes the interpreter away from the tap less often.
                with self._state_changed:
                    self._state_changed.wait_for(lambda: self._settled, _BATCH_SECONDS)
            else:
                yield self._completed_pairs.get()

    def wait_until_settled(self) -> None:
        """Wait until the results are final."""
        with self._state_changed:
            self._state_changed.wait_for(lambda: self._settled)

    def interrupt(self, reason: str) -> None:
        self._call_on_loop(lambda: self._runner.interrupt(reason))

    def close(self) -> None:
        """End the run, and wait until everything that it started is gone."""
        self.interrupt("the session ended")
        self._thread.join()
