"""Reads a JSON Lines file, however an editor saved it."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.legs.text import first_line, read_text


def read_objects(path: Path) -> list[tuple[int, dict[str, Any]]]:
    """Read each line's number and its object. Blank lines are skipped."""
    lines = read_text(path).split("\n")
    rows = []
    for number, line in enumerate(lines, start=1):
        # Files that were joined with cat keep the mark that each began with.
        if not (line := line.strip().lstrip("\ufeff")):
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            cut = number == len(lines) and line.startswith("{") and not line.endswith("}")
            what = "is cut off" if cut else f"is not JSON ({getattr(error, 'msg', 'too deep or too long')})"
            raise InputError(f"{path}: line {number} {what}. Each line has to hold one whole JSON object.") from None
        if not isinstance(row, dict):
            raise InputError(f"{path}: line {number} is not a JSON object. Each line has to hold one.")
        rows.append((number, row))
    return rows


def files_starting(path: Path, wanted: Callable[[Path, str], bool]) -> list[Path]:
    """List the files at or below `path` that are `wanted`, given their path and their first line.

    Files that end in `.json` are whole documents, and are left to other readers.
    """
    found = sorted(each for each in path.rglob("*") if not each.name.startswith(".")) if path.is_dir() else [path]
    files = [file for file in found if file.is_file() and file.suffix.lower() != ".json"]
    return [file for file in files if wanted(file, first_line(file))]
