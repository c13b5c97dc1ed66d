"""Decodes server-sent events, as the HTML standard defines them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pytest_abgate.json_text import as_table, loads


class Event(NamedTuple):
    """One server-sent event."""

    name: str
    data: str


def decode_events(stream: str) -> Iterator[Event]:
    """Each event of a whole stream. An event that no blank line ends was cut off, and is left out."""
    name = ""
    data: list[str] = []
    *lines, _unfinished = re.split(r"\r\n|\r|\n", stream.removeprefix("\ufeff"))
    for line in lines:
        field, _, value = line.partition(":")
        if not line:
            if data:
                yield Event(name or "message", "\n".join(data))
            name, data = "", []
        elif field == "data":
            data.append(value.removeprefix(" "))
        elif field == "event":
            name = value.removeprefix(" ")


def error_event(stream: str) -> str | None:
    """The data of the stream's first error event, if it has one."""
    for event in decode_events(stream):
        if "error" in event.data or event.name == "error":
            data = as_table(loads(event.data))
            if event.name == "error" or data.get("error") or data.get("type") in ("error", "response.failed"):
                return event.data
    return None
