"""A folder through which a run and the engine's side of an arm hand each other the token ids of one request.

A gateway passes the header `x-request-id` on to its engine, and nothing else that could carry ids without changing the
prompt. So the run puts a ticket into that header, and each side leaves a note under the ticket's name.
"""

import contextlib
import json
import os
import re
import secrets
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

VARIABLE = "ABGATE_MAILBOX"
HEADER = "x-request-id"
CANNOT_READ = 418
"""The status with which our own frontend declines a recorded output. No real frontend uses it."""
_TICKET = re.compile("abgate[0-9a-f]{24}")
_FOR_PROBES = "probe"
LOST = "lost"
"""The name of the notes for a request that reaches the engine without its ticket. There can be one at a time."""


class Note(NamedTuple):
    """The ids of one request. A note that tells the engine what to write has no prompt."""

    prompt: "array[int]"
    output: "array[int]"
    settings: dict[str, Any] | None = None
    was_cut: bool = False
    """Whether the token limit ended the output."""
    meaning: str = ""
    """What the output means, as a cue, where that is known. Our own frontend has no parser to find it out."""


def _write(path: str, note: Note) -> None:
    head = json.dumps([len(note.prompt), note.settings, note.was_cut, note.meaning]).encode()
    with open(path, "wb") as file:
        file.write(b"\n".join([head, (note.prompt + note.output).tobytes()]))


def _read(path: str) -> Note | None:
    try:
        with open(path, "rb", buffering=0) as file:
            head, _, data = file.read().partition(b"\n")
    except FileNotFoundError:
        return None
    length, settings, was_cut, meaning = json.loads(head)
    ids = array("I", data)
    return Note(ids[:length], ids[length:], settings, was_cut, meaning)


def new_ticket() -> str:
    return f"abgate{secrets.token_hex(12)}"


class Mailbox:
    """The folder of one arm's notes."""

    def __init__(self, folder: str | Path) -> None:
        self._folder = str(folder)
        self._without_an_order = _read(self._path(_FOR_PROBES, "order"))
        self.plays_back = self._without_an_order is not None
        """Whether the engine has to write recorded outputs, and not its own."""

    @classmethod
    def from_environment(cls) -> "Mailbox | None":
        return cls(os.environ[VARIABLE]) if VARIABLE in os.environ else None

    def start_playback(self, answer_to_probes: "array[int]") -> None:
        """Make the engine that is started next play recorded outputs back. A request without an order gets this one."""
        os.makedirs(self._folder, exist_ok=True)
        self.order(_FOR_PROBES, answer_to_probes, was_cut=False)

    def order(self, ticket: str, output: "array[int]", *, was_cut: bool, meaning: str = "") -> None:
        """Tell the engine what to write for the request with this ticket."""
        # Nobody looks for an order before its request is sent, so it needs no draft.
        _write(self._path(ticket, "order"), Note(array("I"), output, was_cut=was_cut, meaning=meaning))

    def has_an_order_for(self, request_id: str) -> bool:
        name = self._name_for(request_id)
        return name is not None and os.path.exists(self._path(name, "order"))

    def ordered(self, request_id: str) -> Note:
        """Read what the engine has to write for a request."""
        name = self._name_for(request_id)
        note = _read(self._path(name, "order")) if name else None
        return note or self._without_an_order or Note(array("I"), array("I"))

    def report(
        self, request_id: str, prompt: Sequence[int], output: Sequence[int], settings: dict[str, Any] | None
    ) -> None:
        """Tell the run what the engine got and wrote."""
        if name := self._name_for(request_id):
            draft = self._path(name, "draft")
            # A slice of protobuf's list is a plain list, which is quicker to convert.
            _write(draft, Note(array("I", prompt[:]), array("I", output), settings))
            os.replace(draft, self._path(name, "report"))

    def _name_for(self, request_id: str) -> str | None:
        if ticket := _TICKET.search(request_id):
            return ticket[0]
        is_awaited = self.plays_back and os.path.exists(self._path(LOST, "order"))
        return LOST if is_awaited and "HEALTH_CHECK" not in request_id else None

    def collect(self, ticket: str) -> Note | None:
        """Read the engine's report, if it left one, and clear the ticket's notes away."""
        note = _read(self._path(ticket, "report"))
        for side in ("order", "report"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path(ticket, side))
        return note

    def _path(self, ticket: str, side: str) -> str:
        """A path is a plain string here, since `Path` objects add a quarter to the time that a note takes."""
        return f"{self._folder}/{ticket}.{side}"
