"""Compares two arms' argument values, and says which of them a parser has mangled."""

import html
import json
from collections.abc import Iterator
from typing import Any

from pytest_abgate.wire.json_text import loads


def _plain(value: Any) -> Any:
    """2.0 as 2, so that what is left to differ is what a tool would notice."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def typed(value: Any) -> str:
    """Equal for equal values, whatever their key order. Unlike ==, it tells true from 1."""
    return json.dumps(_plain(value), sort_keys=True, ensure_ascii=False)


def _reads_as(text: str, value: Any) -> bool:
    """Whether a parser that guesses types could make `value` of this text."""
    text = text.strip()
    if value is None:
        return text.lower() in ("null", "none")
    spelling = (text.lstrip("0") or "0") if text.isdigit() else text.lower() if text.isalpha() else text
    return typed(loads(spelling)) == typed(value)


def _is_the_altered_text(ours: str, theirs: str, said: str) -> bool:
    short, long = sorted((ours, theirs), key=len)
    unpadded = long.lstrip("0") if long.isdigit() else None
    if short not in (long.strip(), long.strip("\n"), html.unescape(long), loads(long), unpadded):
        return False
    # Whichever is as the user or a tool gave it is intact. Where neither is, parsers trim and decode far more often
    # than they add, except for the newlines that are part of some families' markup.
    given = [text in said or json.dumps(text)[1:-1] in said for text in (short, long)]
    was_added = not given[1] and (given[0] or long == f"\n{short}\n")
    return ours == (long if was_added else short)


def _is_mangled(ours: Any, theirs: Any, said: str) -> bool:
    if isinstance(ours, str) and isinstance(theirs, str):
        return ours != theirs and _is_the_altered_text(ours, theirs, said)
    # Text is mangled into a number or a flag, but a list or an object into text.
    if isinstance(ours, str):
        return isinstance(theirs, list | dict) and _reads_as(ours, theirs)
    return isinstance(theirs, str) and not isinstance(ours, list | dict) and _reads_as(theirs, ours)


def alterations(ours: Any, theirs: Any, place: str, said: str) -> Iterator[str]:
    """Where our value is theirs retyped, trimmed, padded, unquoted or decoded."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in (key for key in ours if key in theirs):
            yield from alterations(ours[key], theirs[key], f"{place}.{key}", said)
    elif isinstance(ours, list) and isinstance(theirs, list):
        for index, (first, second) in enumerate(zip(ours, theirs, strict=False)):
            yield from alterations(first, second, f"{place}[{index}]", said)
    elif _is_mangled(ours, theirs, said):
        yield f"{place} came back as {typed(ours)[:80]}, not {typed(theirs)[:80]}"
