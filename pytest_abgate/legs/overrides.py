"""`--leg-set KEY=VALUE` and `--leg-smoke`, as layers on top of a leg."""

import datetime
import re
import tomllib
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.legs.file import Raw

_SETTING = re.compile(r"""(?P<key>(?:"[^"]*"|'[^']*'|[^="'])+)=(?P<value>.*)""", re.DOTALL)
"""The form of KEY=VALUE. The key ends at the first equals sign that is not in quotes."""


def smoke(domain: str | None) -> Raw:
    """The layer that `--leg-smoke` adds: one trial of three tasks, in one domain if `domain` is given."""
    return {"trials": 1, "tasks": 3} | ({"domains": [domain]} if domain else {})


def parse_override(setting: str) -> Raw:
    """Turn `candidate.tp=2` into `{"candidate": {"tp": 2}}`. The value is TOML where it can be, and text otherwise."""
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
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text.strip()
    # No key takes a time or a date, but Slurm's limits look like one.
    return text.strip() if isinstance(value, datetime.time | datetime.date) else value
