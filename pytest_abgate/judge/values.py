"""Compares two arms' argument values, and says which of them a parser has mangled."""

import html
import json
from collections.abc import Iterator
from typing import Any

from pytest_abgate.wire.json_text import clipped, loads

_TYPE_NAMES = {str: "text", bool: "a boolean", int: "a number", float: "a number", list: "a list", dict: "an object"}


def _plain(value: Any) -> Any:
    """Turn each whole float, such as 2.0, into an integer, since a tool would not notice that difference."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def typed(value: Any) -> str:
    """Write a value as text that is equal for equal values, in any key order. Unlike ==, it tells true from 1."""
    return json.dumps(_plain(clipped(value)), sort_keys=True, ensure_ascii=False)


def describe_change(written: Any, got: Any) -> str:
    """Say in what way an argument's value was changed, in words that fit every such change."""
    was, now = (_TYPE_NAMES.get(type(value), "null") for value in (written, got))
    if was != now:
        return f"{was} became {now}"
    if isinstance(written, str):
        ways = {"text was trimmed": written.strip(), "quotes were stripped": written.strip('"')}
        ways["entities were decoded"] = html.unescape(written)
        return next((way for way, result in ways.items() if got == result), "text was changed")
    return f"{was} was changed"


def _reads_as(text: str, value: Any) -> bool:
    """Whether a parser that guesses types could make `value` of this text."""
    text = text.strip()
    if value is None:
        return text.lower() in ("null", "none")
    if text.isdigit():
        text = text.lstrip("0") or "0"
    elif text.isalpha():
        text = text.lower()
    return typed(loads(text)) == typed(value)


def _is_the_altered_text(ours: str, theirs: str, said: str) -> bool:
    """Whether one text is a trimmed, padded, unquoted or decoded form of the other, and ours is the altered one."""
    short, long = sorted((ours, theirs), key=len)
    unpadded = long.lstrip("0") if long.isdigit() else None
    if short not in (long.strip(), long.strip("\n"), html.unescape(long), loads(long), unpadded):
        return False
    # If a value appeared in a user's or a tool's message, we take it as correct. Otherwise we take the longer one, as
    # parsers trim and decode far more often than they add. The exception is the newlines of some families' markup.
    short_was_given, long_was_given = (text in said or json.dumps(text)[1:-1] in said for text in (short, long))
    was_added = not long_was_given and (short_was_given or long == f"\n{short}\n")
    return ours == (long if was_added else short)


def _is_mangled(ours: Any, theirs: Any, said: str) -> bool:
    if isinstance(ours, str) and isinstance(theirs, str):
        return ours != theirs and _is_the_altered_text(ours, theirs, said)
    # Text is mangled into a number or a flag, but a list or an object into text.
    if isinstance(ours, str):
        return isinstance(theirs, list | dict) and _reads_as(ours, theirs)
    return isinstance(theirs, str) and not isinstance(ours, list | dict) and _reads_as(theirs, ours)


def _is_what_was_said(theirs: Any, ours: Any, said: str) -> bool:
    """Whether their value is a text from the conversation, and ours is more than that text without its quotes."""
    if not isinstance(theirs, str) or theirs.lower() == typed(ours):
        return False
    return theirs in said or json.dumps(theirs)[1:-1] in said


def alterations(ours: Any, theirs: Any, place: str, said: str, *, is_one_output: bool) -> Iterator[str]:
    """Describe each place where our value is theirs retyped, trimmed, padded, unquoted or decoded.

    A model may write `true` in one sample and `"true"` in the next. So unless both replies come from one output, only
    a text that the conversation supplied can show that a parser changed it.
    """
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours:
            if key in theirs:
                yield from alterations(ours[key], theirs[key], f"{place}.{key}", said, is_one_output=is_one_output)
    elif isinstance(ours, list) and isinstance(theirs, list):
        for index, (first, second) in enumerate(zip(ours, theirs, strict=False)):
            yield from alterations(first, second, f"{place}[{index}]", said, is_one_output=is_one_output)
    elif (is_one_output or _is_what_was_said(theirs, ours, said)) and _is_mangled(ours, theirs, said):
        yield f"{place} came back as {typed(ours)[:80]}, not {typed(theirs)[:80]}"
