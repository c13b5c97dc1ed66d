"""Asks an arm for a turn's token ids, so that the harness sees no trace of that."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Protocol

from pytest_abgate.records import TurnTokens
from pytest_abgate.tap.endpoint import Answer
from pytest_abgate.tap.health import Health
from pytest_abgate.wire.protocol import Wire

_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""What can go wrong with a body or a note that is not as a `TokenRequest` expects."""


class TokenRequest(Protocol):
    """One request, changed so that the arm gives away its token ids."""

    body: bytes
    headers: Mapping[str, str]

    def take(self, answer: bytes) -> tuple[bytes, TurnTokens | None]:
        """Return the answer as it would have been without asking, and the ids if they came."""


TokenSource = Callable[[bytes], TokenRequest]
"""Makes a `TokenRequest` from a request's body."""


async def ask_with_tokens(
    arm: Health, source: TokenSource, body: bytes, timeout: float | None, wire: Wire
) -> tuple[Answer, TurnTokens | None]:
    """Send a request, and return its answer and its ids. If the ids cannot be had, the answer still comes."""
    try:
        request = source(body)
    except _UNREADABLE:
        return await arm.ask(body, timeout, wire), None
    answer = await arm.ask(request.body, timeout, wire, request.headers)
    if answer.status in (400, 422) and request.body != body and b"token_ids" in answer.body:
        return await arm.ask(body, timeout, wire), None
    try:
        plain, tokens = request.take(answer.body)
    except _UNREADABLE:
        return answer, None
    return dataclasses.replace(answer, body=plain), tokens
