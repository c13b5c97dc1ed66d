"""An append-only file of JSON lines that survives being cut at any byte."""

import io
import os
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from pytest_abgate.errors import InputError
from pytest_abgate.records import Record

Row = TypeVar("Row", bound=Record)


def read(path: Path, row: type[Row]) -> list[Row]:
    """Read every whole line as a row. A last line without its newline was never reported, so it does not count."""
    try:
        lines = path.read_bytes().split(b"\n")[:-1]
    except FileNotFoundError:
        return []
    rows = []
    for number, line in enumerate(lines, start=1):
        try:
            if line.strip():
                rows.append(row.model_validate_json(line))
        except ValidationError:
            raise InputError(f"{path}: line {number} is damaged. Delete that line, and resume the run.") from None
    return rows


def mend(path: Path) -> None:
    """Drop a torn last line, so that the next line to be appended does not join it."""
    if path.exists():
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)


def write_all(file: io.FileIO, data: bytes) -> None:
    """Write all of `data`, which one write to an unbuffered file may not do."""
    while data:
        data = data[file.write(data) :]


def append(path: Path, line: str, *, durably: bool = True) -> None:
    """Append a line, and by default wait until it is on disk. If it cannot be written whole, none of it stays."""
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            write_all(file, f"{line}\n".encode())
            if durably:
                os.fdatasync(file.fileno())
        except OSError:
            file.truncate(size)
            raise
