"""One simulator call for both arms while their conversations agree, so that the first difference is the arms' own."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Iterable

from pytest_abgate.records import Exchange, Role
from pytest_abgate.tap.endpoint import Answer
from pytest_abgate.wire import WIRES
from pytest_abgate.wire.protocol import Wire


class SharedTurns:
    """The simulators' answers within one task and trial, kept so that the other arm can be given the same answers."""

    def __init__(self) -> None:
        self._answers: dict[bytes, tuple[Role, asyncio.Future[Answer | None]]] = {}

    def recall(self, role: Role, exchanges: Iterable[Exchange]) -> None:
        """Add the simulators' answers from the exchanges of a finished episode."""
        for exchange in exchanges:
            if exchange.party != "agent" and exchange.error is None:
                answer: asyncio.Future[Answer | None] = asyncio.Future()
                answer.set_result(Answer(status=200, body=exchange.response.encode()))
                self._answers.setdefault(_identity(WIRES[exchange.wire], exchange.request.encode()), (role, answer))

    def forget(self, exchange: Exchange) -> None:
        """Drop an answer that the harness could not use, so that the next attempt asks afresh."""
        self._answers.pop(_identity(WIRES[exchange.wire], exchange.request.encode()), None)

    async def ask(
        self, role: Role, wire: Wire, request: bytes, send: Callable[[], Awaitable[Answer]]
    ) -> tuple[Answer, bool]:
        """Reuse the other arm's answer to the same request, or else `send` it. Also return whether it was reused."""
        identity = _identity(wire, request)
        asker, earlier = self._answers.get(identity, (role, None))
        if earlier and asker != role:
            answer = await asyncio.shield(earlier)
            if answer:
                return answer, True
        mine: asyncio.Future[Answer | None] = asyncio.Future()
        self._answers[identity] = (role, mine)
        usable = None
        try:
            answer = await send()
            usable = answer if answer.ok else None
            return answer, False
        finally:
            mine.set_result(usable)


def _identity(wire: Wire, request: bytes) -> bytes:
    return hashlib.sha256(wire.canonical(request)).digest()
