"""Reads the text files that users give us, and writes files so that a crash never leaves half of one."""

import io
import json
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.limits import DATA_FILE_BYTES

_CHUNK_BYTES = 1 << 20


def read_text(path: Path, label: str | None = None, *, most_bytes: int = DATA_FILE_BYTES) -> str:
    """Read a whole file, with plain newlines. An `InputError` calls the file `label`, or else by its path."""
    label = label or str(path)
    try:
        return _decoded(_read_within(path, label, most_bytes))
    except OSError as error:
        raise InputError(f"{label}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        # Any guess at another encoding garbles some files without a sign, so the user has to convert this one.
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{label}: line {line} holds a byte that is not UTF-8. Save the file as UTF-8.") from None


def _first_line(path: Path) -> str:
    """Read a file's first line that is not blank, or only its start if it is very long."""
    with path.open("rb") as file:
        return _decoded(file.read(_CHUNK_BYTES), errors="replace").lstrip().partition("\n")[0]


def _decoded(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, and with any line endings."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()


def _read_within(path: Path, label: str, most_bytes: int) -> bytes:
    chunks: list[bytes] = []
    size = 0
    with path.open("rb") as file:
        # A pipe has no size until it has been read.
        while max(size, path.stat().st_size) <= most_bytes:
            if not (chunk := file.read(_CHUNK_BYTES)):
                return b"".join(chunks)
            chunks.append(chunk)
            size += len(chunk)
    raise _too_large(label, most_bytes)


def _too_large(label: str, most_bytes: int) -> InputError:
    return InputError(f"{label} is larger than the limit of {most_bytes >> 20:,} MiB. Split it, or name another file.")


def read_lines(path: Path, *, most_bytes: int, longest: int) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number. Only one line is in memory at a time.

    A byte that is not UTF-8 comes as a surrogate, so that it costs only its own line.
    """
    try:
        if path.stat().st_size > most_bytes:
            raise _too_large(str(path), most_bytes)
        with path.open("rb") as file:
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="surrogateescape")
            for number, line in enumerate(iter(lambda: text.readline(longest + 2), ""), start=1):
                if len(line) > longest + 1:
                    raise InputError(f"{path}: line {number} is over the limit of {longest:,} characters. Remove it.")
                if line := _without_padding(line):
                    yield number, line
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not whole {error.encoding} text. Save the file as UTF-8.") from None


def _without_padding(line: str) -> str:
    """Strip a line. Files that were joined with cat keep the byte-order mark that each began with."""
    return line.strip().lstrip("\ufeff")


def read_objects(path: Path) -> list[tuple[int, dict[str, Any]]]:
    """Read each line's number and its object. Blank lines are skipped."""
    lines = read_text(path).split("\n")
    rows = []
    for number, line in enumerate(lines, start=1):
        if not (line := _without_padding(line)):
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
    return [file for file in files if wanted(file, _first_line(file))]


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file in one step, so that a reader finds either what it held before or all of `data`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{threading.get_native_id()}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fdatasync(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
