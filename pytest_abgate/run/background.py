"""Runs the engine on a thread of its own, for callers that are not async. Every method is safe from any thread."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from pytest_abgate.errors import RunError
from pytest_abgate.records import ROLES, PairKey, Role
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.results.pairs import Results
from pytest_abgate.results.records import RunRecords
from pytest_abgate.run.phases import LegRunner, RunEvents
from pytest_abgate.store.writer import RunWriter

_BUNCH_SECONDS = 0.5


@dataclass(frozen=True)
class ReadyArm:
    """An arm that is up."""

    name: str
    base_url: str
    model: str
    gpus: list[int]
    api_key_env: str | None


class BackgroundRun:
    def __init__(
        self,
        resolved: ResolvedLeg,
        writer: RunWriter,
        episode_timeout: float | None,
        users: Mapping[Role, Collection[str]],
    ) -> None:
        """`users` names the tests that will ask for each arm. It stays up until the last of them is done."""
        self.writer = writer
        self.results = Results(RunRecords.load(writer))
        self._resolved = resolved
        self._users = {role: set(users.get(role, ())) for role in ROLES}
        self._ready_arms: dict[Role, ReadyArm] = {}
        self._pairs: queue.SimpleQueue[PairKey] = queue.SimpleQueue()
        self._changed = threading.Condition()
        self._settled = self._over = False
        events = RunEvents(self._arm_ready, self._pairs.put, self._settle)
        self._runner = LegRunner(resolved, writer, self.results.records, episode_timeout, events)
        self.progress = self._runner.progress
        self._planned = {role for role in resolved.roles if self._users[role] or self.results.records.has_work(role)}
        for role in ROLES:
            if not self._users[role]:
                self._runner.unused_by_tests[role].set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._main, name="abgate-engine", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def _main(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._runner.run())
        finally:
            with self._changed:
                self._over = True
            self._settle()

    def _arm_ready(self, role: Role, url: str) -> None:
        arm, gpus = self._resolved.leg.arm(role), self.results.manifest.arm(role).gpus
        with self._changed:
            self._ready_arms[role] = ReadyArm(arm.name, url, arm.model, [gpu.number for gpu in gpus], arm.api_key_env)
            self._changed.notify_all()

    def _settle(self) -> None:
        with self._changed:
            self._settled = True
            self._changed.notify_all()

    def _tell(self, action: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so there is nobody left to tell.
            self._loop.call_soon_threadsafe(action)

    def ready_arm(self, role: Role) -> ReadyArm:
        """Waits until the arm is ready."""
        with self._changed:
            if role in self._planned:
                self._changed.wait_for(lambda: role in self._ready_arms or self._runner.failure or self._over)
            if self._runner.failure:
                raise RunError(self._runner.failure)
            if role not in self._ready_arms or role in self._runner.stopping:
                raise RunError(
                    f"the {role} is not up. Name {role}_arm among the test's arguments, so that the run waits for it."
                )
            return self._ready_arms[role]

    def done(self, user: str) -> None:
        for role in ROLES:
            if user in self._users[role]:
                self._users[role].discard(user)
                if not self._users[role]:
                    self.release(role)

    def release(self, role: Role) -> None:
        self._tell(self._runner.unused_by_tests[role].set)

    def pairs(self) -> Iterator[PairKey]:
        """Each pair as it completes, until the results are final."""
        while not (self._settled and self._pairs.empty()):
            if self._pairs.empty():
                # Reporting pairs in bunches takes the interpreter away from the tap less often.
                with self._changed:
                    self._changed.wait_for(lambda: self._settled, _BUNCH_SECONDS)
            else:
                yield self._pairs.get()

    def wait_until_settled(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._settled)

    def interrupt(self, reason: str) -> None:
        self._tell(lambda: self._runner.interrupt(reason))

    def close(self) -> None:
        """Returns when everything that the run started is gone."""
        self.interrupt("the session ended")
        self._thread.join()
