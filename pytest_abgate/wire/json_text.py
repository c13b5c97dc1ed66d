"""Reads JSON that a model or a server wrote, and that may therefore be anything."""

import json
import re
from typing import Any

from pytest_abgate.records import Call

Json = dict[str, Any]
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def loads(text: str, **options: Any) -> Any:
    """Parse JSON, or return None if the text is not JSON.

    Half a surrogate pair, which no file can hold, becomes a question mark.
    """
    try:
        value = json.loads(text, **options)
        if _SURROGATE.search(text):
            return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return value


def arguments_of(call: Call) -> Json | None:
    """Parse a call's arguments, or return None unless they are a string that holds one JSON object."""
    # Python would take NaN and Infinity, which JSON lacks. As integers they fail.
    value = loads(call.arguments, parse_constant=int) if isinstance(call.arguments, str) else None
    return value if isinstance(value, dict) else None
