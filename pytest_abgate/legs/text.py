"""Reads a file that a user gave us as text, however an editor saved it."""

import json
import logging
import re
from pathlib import Path

from bs4.dammit import UnicodeDammit

from pytest_abgate.errors import InputError
from pytest_abgate.limits import DATA_FILE_BYTES

_CHUNK_BYTES = 1 << 20
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
# It warns of lost characters even for an empty file.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def read_text(path: Path, label: str | None = None, *, most_bytes: int = DATA_FILE_BYTES) -> str:
    """Read a whole file, with plain newlines. An `InputError` calls the file `label`, or else by its path."""
    label = label or str(path)
    try:
        data = _read_within(path, label, most_bytes)
    except OSError as error:
        raise InputError(f"{label}: cannot be read: {error.strerror}.") from None
    text, encoding = _decode(data)
    if not encoding.startswith("utf"):
        _refuse_stray_bytes(data, label)
    return text


def first_line(path: Path) -> str:
    """Read a file's first line that is not blank, or only its start if it is very long."""
    with path.open("rb") as file:
        text, _ = _decode(file.read(_CHUNK_BYTES))
    return text.lstrip().partition("\n")[0]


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
    raise InputError(f"{label} is larger than the limit of {most_bytes >> 20:,} MiB. Split it, or name another file.")


def _decode(data: bytes) -> tuple[str, str]:
    """Return the text, and the name of its encoding."""
    decoded = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "windows-1252"])
    text = re.sub(r"\r+\n?", _newlines, decoded.unicode_markup or "")
    return text.rstrip("\x1a\0"), decoded.original_encoding or "utf-8"


def _newlines(ending: re.Match[str]) -> str:
    """Old Macs end each line with a return, and a careless conversion puts several before one newline."""
    return "\n" if ending[0].endswith("\n") else "\n" * len(ending[0])


def _refuse_stray_bytes(data: bytes, label: str) -> None:
    """Refuse a file that is UTF-8 but for some bytes, since reading it in another encoding would garble the rest."""
    lines = [line.decode(errors="replace") for line in data.splitlines()]
    if any(len(_NOT_ASCII.findall(line)) > 2 * line.count("\ufffd") for line in lines):
        number = next((number for number, line in enumerate(lines, start=1) if "\ufffd" in line), 1)
        raise InputError(f"{label}: line {number} holds a byte that is not UTF-8, unlike the rest. Mend that line.")
