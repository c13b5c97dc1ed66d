"""Finds what a family's markup loses of an output. No parser could be blamed for missing that."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from .cue import Output

_QUOTES = "\"'"


def what_is_lost(output: Output, written: str) -> str | None:
    """Name the part of the output that the written text does not hold, or return None if it holds them all."""
    names = Counter(call.name for call in output.calls)
    if any(written.count(name) < count for name, count in names.items()):
        return "the family writes one call in a turn" if len(output.calls) > 1 else "the family writes no call here"
    if output.text.strip() not in written or output.after.strip() not in written:
        return "the family writes no text beside a call"
    for text in _texts_in([call.arguments for call in output.calls]):
        if not _is_spelt_out(text, written):
            return f"the family cannot spell the value {json.dumps(text[:40], ensure_ascii=False)}"
    return None


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)


def _is_spelt_out(text: str, written: str) -> bool:
    """Whether a value is there, as a literal or as it is. Some templates put quotes around it and escape none."""
    escaped = text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
    literals = [json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text)]
    literals += [quote + escaped.replace(quote, f"\\{quote}") + quote for quote in _QUOTES]
    if any(literal in written for literal in literals):
        return True
    return text in written and not any(f"{quote}{text}{quote}" in written for quote in _QUOTES)
