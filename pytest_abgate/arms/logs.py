"""Finds the line of a server's log that says why it died."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from pytest_abgate.arms.remedies import remedy_for
from pytest_abgate.errors import RunError

_TAIL_BYTES = 256 << 10
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# vLLM starts lines with the process, and then often with the level, time and source.
_PREFIX = re.compile(r"^(\([\w:-]+ pid=\d+\)\s*)?((ERROR|CRITICAL) [\d-]+ [\d:]+ \[[^\]]+\]\s*)?")
_CAUSE = re.compile(r"^[\w.]*(Error|Exception)\b.*: |\berror: |\bpanicked at\b|^fatal\b|^Value error, ", re.IGNORECASE)
_SUSPECT = re.compile(r"\b(error|fatal|critical|failed|out of memory|killed)\b", re.IGNORECASE)
_ECHO = re.compile(r"see root cause above|see stack trace|Engine core initialization failed|EngineDeadError", re.I)


def end_of(log: Path) -> int:
    """The byte at which the log's next line will start. With it, `fatal_line` skips all that the log holds now."""
    return log.stat().st_size if log.exists() else 0


def fatal_line(log: Path, start: int = 0) -> str:
    """The last line after byte `start` that states an error, rather than pointing at an earlier one."""
    try:
        with log.open("rb") as file:
            file.seek(max(start, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            text = _COLOUR.sub("", file.read().decode(errors="replace"))
    except OSError:
        text = ""
    stripped = [_PREFIX.sub("", line).strip() for line in text.splitlines()]
    lines = [line for line in reversed(stripped) if line]
    original = [line for line in lines if not _ECHO.search(line)]
    causes = [line for line in original if _CAUSE.search(line)]
    # Among the last few errors, one that has a known remedy is the likeliest root of the others.
    with_remedy = [line for line in causes[:5] if remedy_for(line)]
    suspects = [line for line in original if _SUSPECT.search(line)]
    ranked = [*with_remedy, *causes, *suspects, *lines, "it printed no reason"]
    return ranked[0][:500]


def explained(reason: str, line: str = "", uses: Collection[str] = ()) -> RunError:
    """The error for a failed process, with a remedy where one is known.

    `reason` quotes `line` from its log, and `uses` are the arm's keys that the remedy may name.
    """
    stated = line if remedy_for(line) or _CAUSE.search(line) else None
    remedy = remedy_for(stated or reason, uses)
    return RunError(f"{reason.rstrip('.')}. {remedy.advice}" if remedy else reason, line=stated)
