"""Reads JSON that a model or a server wrote. It may be anything, so each part is read as the type it should have."""

import functools
import json
import re
from typing import Any

from pytest_abgate.limits import DEEPEST_NESTING
from pytest_abgate.records import Call

Json = dict[str, Any]
_CONTAINERS = (list, dict)
_KEPT_LEVELS = 2 * DEEPEST_NESTING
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


@functools.lru_cache(maxsize=64)
def request_in(body: str) -> Json:
    """Parse a request, which several readers need in turn. The result is shared, so none of them may change it."""
    request = loads(body)
    return request if isinstance(request, dict) else {}


def is_deeper_than(value: Any, levels: int) -> bool:
    """Whether a value has more than this many levels of lists and objects."""
    containers = [value] if isinstance(value, _CONTAINERS) else []
    for _ in range(levels):
        if not containers:
            return False
        containers = [
            item
            for each in containers
            for item in (each.values() if isinstance(each, dict) else each)
            if isinstance(item, _CONTAINERS)
        ]
    return bool(containers)


def clipped(value: Any, levels: int = _KEPT_LEVELS) -> Any:
    """Replace whatever lies too deep in a value with a remark, so that the rest can be saved and read back."""

    def clip(part: Any, left: int) -> Any:
        if not isinstance(part, _CONTAINERS):
            return part
        if not left:
            return "(nested too deeply)"
        if isinstance(part, list):
            return [clip(each, left - 1) for each in part]
        return {key: clip(each, left - 1) for key, each in part.items()}

    return clip(value, levels) if is_deeper_than(value, levels) else value


def loads_clipped(text: str) -> Any:
    """Parse JSON as `loads` does, and clip it. A text with few brackets cannot be deep, and is spared the search."""
    value = loads(text)
    return clipped(value) if text.count("[") + text.count("{") > _KEPT_LEVELS else value


def arguments_of(call: Call) -> Json | None:
    """Parse a call's arguments, or return None unless they are a string with one JSON object of a sane depth."""
    # Python would take NaN and Infinity, which JSON lacks. As integers they fail.
    value = loads(call.arguments, parse_constant=int) if isinstance(call.arguments, str) else None
    return value if isinstance(value, dict) and not is_deeper_than(value, DEEPEST_NESTING) else None


def as_table(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_tables(value: Any) -> list[Json]:
    return [as_table(each) for each in value] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    """Read any value as text: a string as it is, content parts joined, None as empty, and the rest as JSON."""
    if isinstance(value, list):
        return "".join(as_text(part.get("text")) for part in as_tables(value))
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def as_texts(value: Any) -> tuple[str, ...]:
    """Read a field that holds one text or a list of them."""
    return tuple(each for each in (value if isinstance(value, list) else [value]) if each and isinstance(each, str))


def as_count(value: Any) -> int | None:
    return value if isinstance(value, int) else None
