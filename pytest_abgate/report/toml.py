"""Writes an entry of a user's `cases` file."""

import re
from collections.abc import Mapping
from typing import Any

import tomli_w

from pytest_abgate.report.text import printable


def as_toml(table: str, entry: Mapping[str, Any]) -> str:
    """Write one `[[table]]`. A list of tables in it becomes `[[table.key]]`.

    Whatever could act on a terminal or a workflow is written as an escape, which TOML reads back as it was.
    """
    nested = {
        key: value for key, value in entry.items() if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    plain = tomli_w.dumps({key: value for key, value in entry.items() if key not in nested})
    safe = "".join(char if printable(char) == char else f"\\u{ord(char):04x}" for char in plain)
    blocks = [f"[[{table}]]\n" + re.sub(r"##\[", r"#\\u0023[", safe)]
    blocks += [as_toml(f"{table}.{key}", each) for key, tables in nested.items() for each in tables]
    return "\n".join(blocks)
