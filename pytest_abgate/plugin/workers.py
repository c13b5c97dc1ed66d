"""Lets xdist's workers use the arms and the summary of the process that owns the run."""

import contextlib
import secrets
import threading
from multiprocessing import AuthenticationError, connection
from typing import Any

import pytest

from pytest_abgate.errors import AbgateError, RunError
from pytest_abgate.plugin import xdist_internals
from pytest_abgate.plugin.fixture_values import RunAccess
from pytest_abgate.records import Role
from pytest_abgate.run.background import ReadyArm

_INPUT = "abgate_run_access"


class RunAccessServer:
    """A plugin in xdist's controller that answers the workers' `RunAccess` calls over a Unix socket."""

    def __init__(self, access: RunAccess) -> None:
        self._access = access
        # Nothing is unpickled from a peer that lacks the key, which reaches the workers through their pipes.
        self._address, self._key = f"\0abgate-run-{secrets.token_hex(8)}", secrets.token_bytes(32)
        self._listener = connection.Listener(self._address, "AF_UNIX", backlog=256, authkey=self._key)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        xdist_internals.worker_input(node)[_INPUT] = (self._address, self._key)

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
        self._address, self._key = xdist_internals.worker_input(config)[_INPUT]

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
