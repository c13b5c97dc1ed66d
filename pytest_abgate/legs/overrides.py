"""`--leg-set KEY=VALUE` and `--leg-smoke`, as layers on top of a leg."""

import re
import tomllib
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.legs.file import Raw
from pytest_abgate.legs.typed_text import TypedFloat, TypedText

_SETTING = re.compile(r"""(?P<key>(?:"[^"]*"|'[^']*'|[^="'])+)=(?P<value>.*)""", re.DOTALL)
"""The form of KEY=VALUE. The key ends at the first equals sign that is not in quotes."""


def smoke(domain: str | None) -> Raw:
    """The layer that `--leg-smoke` adds: one trial of three tasks, in one domain if `domain` is given."""
    return {"trials": 1, "tasks": 3} | ({"domains": [domain]} if domain else {})


def parse_override(setting: str) -> Raw:
    """Turn `candidate.tp=2` into `{"candidate": {"tp": 2}}`. A value is read as its key needs it."""
    found = _SETTING.fullmatch(setting)
    path = _key_path(found["key"]) if found else []
    if not found or not all(path):
        key = setting.partition("=")[0]
        raise InputError(f"--leg-set {key}: expected KEY=VALUE, such as tasks=5 or candidate.tool_parser=qwen.")
    layer = _value(found["value"])
    for part in reversed(path):
        layer = {part: layer}
    return dict(layer)


def _key_path(key: str) -> list[str]:
    """The parts of a dotted key. Unlike TOML, we allow a slash or a space in a part without quotes."""
    try:
        table = tomllib.loads(f"{key} = 0")
    except ValueError:
        return [part.strip() for part in key.split(".")]
    path = []
    while table:
        part, table = table.popitem()
        path.append(part)
    return path or [""]


def _value(text: str) -> Any:
    """Read a table or a quoted text as TOML. Anything else stays as it was typed, until its key's type is known."""
    try:
        value = tomllib.loads(f"value = {text}", parse_float=TypedFloat)["value"]
    except (ValueError, RecursionError):
        return TypedText(text, text.strip())
    return value if isinstance(value, dict | str) else TypedText(text, value)
