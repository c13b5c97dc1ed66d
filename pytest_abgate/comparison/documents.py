"""Reads the JSON of a file or of a folder of files, however an editor saved it again."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.legs.text import read_text
from pytest_abgate.wire.json_text import loads

_SIMULATIONS = "simulations"


def read_json(path: Path) -> Any:
    """Parse a JSON file, or raise an `InputError` that says what is wrong with it."""
    text = read_text(path).strip()
    if not text:
        raise InputError(f"{path} is empty. Copy the result file again.")
    if (document := loads(text)) is not None:
        return document
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        if text[0] in "[{" and (error.pos == len(text) or "Unterminated" in error.msg or text[-1] not in "]}"):
            raise InputError(f"{path} is cut off at line {error.lineno}. Copy the whole file again.") from None
        raise InputError(f"{path} is not a result file: it is not JSON ({error.msg}, line {error.lineno}).") from None
    except (ValueError, RecursionError):
        pass
    raise InputError(f"{path} is not a result file.")


def documents(path: Path) -> Iterator[tuple[Path, Any]]:
    """Yield the path and content of a JSON file, or of each JSON file under a folder."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    # macOS and editors leave hidden copies beside the real files.
    found = (each for each in path.rglob("*") if each.suffix.lower() == ".json" and not each.name.startswith("."))
    files = sorted(found) if path.is_dir() else [path]
    for file in files:
        if file == path or not _is_one_simulation(file):
            yield file, _with_simulations(file, read_json(file))


def _is_one_simulation(file: Path) -> bool:
    return file.parent.name == _SIMULATIONS and file.parent.with_name("results.json").exists()


def _with_simulations(file: Path, document: Any) -> Any:
    """Add the simulations to a results.json. τ² 1.0 can keep each one in a file of its own beside it."""
    folder = file.with_name(_SIMULATIONS)
    if file.name == "results.json" and folder.is_dir() and isinstance(document, dict):
        return {**document, _SIMULATIONS: [read_json(each) for each in sorted(folder.glob("*.json"))]}
    return document
