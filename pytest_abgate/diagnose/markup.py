"""Patterns that find the markup of any model family in a reply."""

import re
from collections.abc import Iterable

from pytest_abgate.scripted.families import all_markup


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(dict.fromkeys(filter(None, patterns))), re.DOTALL)


CALL = _any_of(markup.call for markup in all_markup())
WHOLE_CALL = _any_of(markup.whole_call for markup in all_markup())
CLOSABLE_CALL = _any_of(markup.call_opening for markup in all_markup())
REASONING = _any_of(markup.reasoning for markup in all_markup())
END_TOKEN = _any_of(markup.end_token for markup in all_markup())

# A model of any family may fall back on writing a call as bare JSON.
JSON_CALL_START = re.compile(r'\{\s*"name"')
JSON_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')
JSON_ARGUMENTS = re.compile(r'"arguments"\s*:')
