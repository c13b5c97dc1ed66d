"""Patterns that find the markup of any model family in a reply."""

import re
from collections.abc import Iterable

from pytest_abgate.scripted.families import all_markup


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(dict.fromkeys(filter(None, patterns))), re.DOTALL)


CALL = _any_of(markup.call for markup in all_markup())
_CALL_BOUNDS = {bounds for markup in all_markup() for bounds in markup.call_bounds}
CLOSABLE_CALL = _any_of(markup.call_opening for markup in all_markup())
REASONING = _any_of(markup.reasoning for markup in all_markup())
END_TOKEN = _any_of(markup.end_token for markup in all_markup())

TAGGED_VALUES = [re.compile(markup.value, re.DOTALL) for markup in all_markup() if markup.value]
# A model of any family may fall back on writing a call as bare JSON.
JSON_CALL_START = re.compile(r'\{\s*"name"')
JSON_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')
JSON_ARGUMENTS = re.compile(r'"arguments"\s*:')


def whole_call_at(text: str) -> int | None:
    """Find where the first call starts that also ends within the text, or return None if there is no such call."""
    starts = []
    for opening, closing in _CALL_BOUNDS:
        start = text.find(opening)
        if start >= 0 and text.find(closing, start + len(opening)) >= 0:
            starts.append(start)
    return min(starts, default=None)


def calls_opened(text: str) -> int:
    """Count the calls that a text opens in any family's markup."""
    return max(text.count(opening) for opening, _ in _CALL_BOUNDS)


def closes_its_calls(text: str) -> bool:
    return all(text.count(closing) >= text.count(opening) for opening, closing in _CALL_BOUNDS)
