"""The formats of a run's line files: a journal that survives being cut at any byte, and an episode's token ids."""

import datetime
import io
import lzma
import os
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import JsonValue, NonNegativeInt, TypeAdapter, ValidationError

from pytest_abgate.errors import InputError
from pytest_abgate.records import Record, TurnTokens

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


class _Line(Record):
    """One turn's ids. A prompt mostly repeats the one before, so only its new end is written."""

    repeats: NonNegativeInt
    """The number of ids at the start of the prompt that are those of the last prompt."""
    prompt: list[int]
    output: list[int]
    settings: dict[str, JsonValue] | None
    day: datetime.date


_LINES: TypeAdapter[_Line | None] = TypeAdapter(_Line | None)


def shared_start(first: "array[int]", second: "array[int]") -> int:
    """Count the ids with which both sequences begin."""
    length = min(len(first), len(second))
    differing = np.flatnonzero(np.asarray(first[:length]) != np.asarray(second[:length]))
    return int(differing[0]) if differing.size else length


def encode_tokens(turns: Sequence[TurnTokens | None]) -> bytes:
    """Write the turns' ids. A turn that has none is the line `null`."""
    lines, last_prompt = [], array("I")
    for turn in turns:
        line = None
        if turn:
            repeats = shared_start(last_prompt, turn.prompt)
            prompt, output = turn.prompt[repeats:].tolist(), turn.output.tolist()
            line = _Line(repeats=repeats, prompt=prompt, output=output, settings=turn.settings, day=turn.day)
            last_prompt = turn.prompt
        lines.append(_LINES.dump_json(line))
    return lzma.compress(b"\n".join(lines), preset=1)


def decode_tokens(data: bytes) -> list[TurnTokens | None]:
    """Read the turns' ids. Raises `ValueError` if the data is damaged."""
    turns: list[TurnTokens | None] = []
    last_prompt = array("I")
    try:
        for line in map(_LINES.validate_json, lzma.decompress(data).splitlines()):
            if line is None:
                turns.append(None)
            else:
                last_prompt = last_prompt[: line.repeats] + array("I", line.prompt)
                turns.append(TurnTokens(last_prompt, array("I", line.output), line.settings, line.day))
    except (lzma.LZMAError, OverflowError) as error:
        raise ValueError(str(error)) from None
    return turns
