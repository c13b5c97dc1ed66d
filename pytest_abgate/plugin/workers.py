"""Lets xdist's workers use the arms and the summary of the process that owns the run."""

import contextlib
import secrets
import threading
from multiprocessing import AuthenticationError, connection
from typing import Any

import pytest

from pytest_abgate.errors import AbgateError, RunError
from pytest_abgate.plugin.fixtures import Desk
from pytest_abgate.records import Role
from pytest_abgate.run.handle import Lease

_INPUT = "abgate_desk"


class DeskServer:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        # Nothing is unpickled from a peer that lacks the key, which reaches the workers through their pipes.
        self._address, self._key = f"\0abgate-desk-{secrets.token_hex(8)}", secrets.token_bytes(32)
        self._listener = connection.Listener(self._address, "AF_UNIX", backlog=256, authkey=self._key)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_INPUT] = (self._address, self._key)

    def start(self) -> None:
        """Workers that ask earlier wait in the socket's queue."""
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            with contextlib.suppress(AuthenticationError, EOFError, ConnectionError):
                threading.Thread(target=self._answer, args=(self._listener.accept(),), daemon=True).start()

    def _answer(self, worker: Any) -> None:
        with worker, contextlib.suppress(EOFError, OSError):
            role = worker.recv()
            try:
                worker.send(self._desk.lease(role) if role else self._desk.figures())
            except AbgateError as error:
                worker.send(RunError(str(error)))


class RemoteDesk:
    def __init__(self, config: Any) -> None:
        self._address, self._key = config.workerinput[_INPUT]

    def _ask(self, role: Role | None) -> Any:
        try:
            with connection.Client(self._address, "AF_UNIX", authkey=self._key) as owner:
                owner.send(role)
                answer = owner.recv()
        except (EOFError, OSError):
            raise RunError("the pytest process that owns the leg is gone, or is on another machine.") from None
        if isinstance(answer, RunError):
            raise answer
        return answer

    def lease(self, role: Role) -> Lease:
        lease: Lease = self._ask(role)
        return lease

    def figures(self) -> dict[str, Any]:
        return dict(self._ask(None))
