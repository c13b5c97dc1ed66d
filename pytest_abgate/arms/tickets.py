"""Gets a turn's token ids from the engine's side of an arm, through that arm's mailbox."""

import functools
from collections.abc import Mapping

from pytest_abgate.records import TurnTokens
from pytest_abgate.scripted.mailbox import HEADER, Mailbox, new_ticket
from pytest_abgate.tap.tokens import TokenSource

_SGLANG_HEADER = "x-override-rid"


class TicketRequest:
    """The `TokenRequest` that carries a ticket, under which the engine's side leaves the ids."""

    def __init__(self, mailbox: Mailbox, body: bytes) -> None:
        self._mailbox = mailbox
        self.ticket = new_ticket()
        self.body = body
        # SMG makes the reply's id from this header, so it starts as such an id does.
        self.headers: Mapping[str, str] = dict.fromkeys((HEADER, _SGLANG_HEADER), f"chatcmpl-{self.ticket}")

    def take(self, answer: bytes) -> tuple[bytes, TurnTokens | None]:
        note = self._mailbox.collect(self.ticket)
        return answer, TurnTokens(note.prompt, note.output, note.settings) if note and note.prompt else None


def through_mailbox(folder: str | None) -> TokenSource | None:
    return functools.partial(TicketRequest, Mailbox(folder)) if folder else None
