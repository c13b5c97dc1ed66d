"""`--leg-set KEY=VALUE` and `--leg-smoke`, as layers on top of a leg."""

import tomllib
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.legs.file import Raw


def smoke(domain: str | None) -> Raw:
    return {"trials": 1, "tasks": 3} | ({"domains": [domain]} if domain else {})


def parse_override(setting: str) -> Raw:
    """`candidate.tp=2` as `{"candidate": {"tp": 2}}`. The value is TOML where it can be, and text otherwise."""
    key, equals, text = setting.partition("=")
    path = [part.strip() for part in key.split(".")]
    if not equals or not all(path):
        raise InputError(f"--leg-set {key}: expected KEY=VALUE, such as tasks=5 or candidate.tool_parser=qwen.")
    value: Any
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        value = text.strip()
    for part in reversed(path[1:]):
        value = {part: value}
    return {path[0]: value}
