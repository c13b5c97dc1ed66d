"""Reads the parts of a body as the types that they should have. A server may have sent anything in their place."""

import json
from typing import Any

from pytest_abgate.wire.json_text import Json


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
