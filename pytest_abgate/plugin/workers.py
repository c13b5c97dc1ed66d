"""Lets xdist's workers use the arms and the summary of the process that owns the run, and copes if one crashes."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable
from multiprocessing import AuthenticationError, connection
from typing import Any

import pytest

from pytest_abgate.errors import AbgateError, RunError
from pytest_abgate.plugin.fixture_values import RunAccess
from pytest_abgate.plugin.internals import restore_queue_order, worker_input
from pytest_abgate.records import Role
from pytest_abgate.run.background import ReadyArm

_INPUT = "abgate_run_access"

_STUCK_SECONDS = 60.0


class RunAccessServer:
    """A plugin in xdist's controller that answers the workers' `RunAccess` calls over a Unix socket."""

    def __init__(self, access: RunAccess) -> None:
        self._access = access
        # Nothing is unpickled from a peer that lacks the key, which reaches the workers through their pipes.
        self._address, self._key = f"\0abgate-run-{secrets.token_hex(8)}", secrets.token_bytes(32)
        self._listener = connection.Listener(self._address, "AF_UNIX", backlog=256, authkey=self._key)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        worker_input(node)[_INPUT] = (self._address, self._key)

    def start(self) -> None:
        """Begin to answer. Workers that asked earlier have been waiting in the socket's queue."""
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            with contextlib.suppress(AuthenticationError, EOFError, ConnectionError):
                threading.Thread(target=self._answer, args=(self._listener.accept(),), daemon=True).start()

    def _answer(self, worker: Any) -> None:
        with worker, contextlib.suppress(EOFError, OSError):
            role = worker.recv()
            try:
                worker.send(self._access.ready_arm(role) if role else self._access.figures())
            except AbgateError as error:
                worker.send(RunError(str(error)))


class RemoteRunAccess:
    """The `RunAccess` of an xdist worker, which passes each call to the `RunAccessServer`."""

    def __init__(self, config: Any) -> None:
        self._address, self._key = worker_input(config)[_INPUT]

    def _ask(self, role: Role | None) -> Any:
        """Ask for the arm with this role, or for the summary's figures if the role is None."""
        try:
            with connection.Client(self._address, "AF_UNIX", authkey=self._key) as server:
                server.send(role)
                answer = server.recv()
        except (EOFError, OSError):
            raise RunError("the pytest process that owns the leg is gone, or is on another machine.") from None
        if isinstance(answer, RunError):
            raise answer
        return answer

    def ready_arm(self, role: Role) -> ReadyArm:
        ready_arm: ReadyArm = self._ask(role)
        return ready_arm

    def figures(self) -> dict[str, Any]:
        return dict(self._ask(None))


class CrashGuard:
    """A plugin that puts xdist's queue back in order after a crash, and releases the baseline if the run is stuck.

    xdist queues the dead worker's tests last. There, a test of the baseline stands behind tests that wait for the
    candidate, which waits for the baseline's last test.
    """

    def __init__(self, release_baseline: Callable[[], None]) -> None:
        self._release_baseline = release_baseline
        self._running: set[str] = set()
        self._last_activity = time.monotonic()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._running.add(nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._running.discard(nodeid)
        self._last_activity = time.monotonic()

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, sched: Any) -> None:
        self.pytest_runtest_logfinish(crashitem)
        restore_queue_order(sched)
        threading.Thread(target=self._release_if_stuck, daemon=True).start()

    def _release_if_stuck(self) -> None:
        """Release the baseline once no test has run for a while.

        This is for when sorting the queue came too late, or no worker was restarted. The tests that still need the
        baseline then lose it.
        """
        while self._running or time.monotonic() - self._last_activity < _STUCK_SECONDS:
            time.sleep(1)
        self._release_baseline()
