"""Finds the line of a server's log that says why it died, and what to do about the commonest causes."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.errors import RunError
from pytest_abgate.scripted.own_limit import CANNOT_DRIVE

_TAIL_BYTES = 256 << 10
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# vLLM starts lines with the process, and then often with the level, time and source.
_PREFIX = re.compile(r"^(\([\w:-]+ pid=\d+\)\s*)?((ERROR|CRITICAL) [\d-]+ [\d:]+ \[[^\]]+\]\s*)?")
_CAUSE = re.compile(r"^[\w.]*(Error|Exception)\b.*: |\berror: |\bpanicked at\b|^fatal\b|^Value error, ", re.IGNORECASE)
_SUSPECT = re.compile(r"\b(error|fatal|critical|failed|out of memory|killed)\b", re.IGNORECASE)
_ECHO = re.compile(
    "see root cause above|see stack trace|Engine core initialization failed|EngineDeadError|Application startup failed",
    re.IGNORECASE,
)


OWN_LIMIT = (
    "That is a limit of our scripted engine, and no failure of that program. Run it on real weights, or use a version "
    "that docs/reference/stacks.md lists."
)
_UNKNOWN_FLAG = r"(?:unrecognized arguments:|unexpected argument|no such option:?|ambiguous option:) '?(--?[\w-]+)"
_NOT_THE_USERS = "comes from the arm's kind, and not from the leg"


def end_of(log: Path) -> int:
    """The byte at which the log's next line will start. With it, `fatal_line` skips all that the log holds now."""
    return log.stat().st_size if log.exists() else 0


def _lines_from_the_end(log: Path, start: int) -> list[str]:
    try:
        with log.open("rb") as file:
            file.seek(max(start, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            text = _COLOUR.sub("", file.read().decode(errors="replace"))
    except OSError:
        text = ""
    stripped = [_PREFIX.sub("", line).strip() for line in text.splitlines()]
    return [line for line in reversed(stripped) if line]


def last_line(log: Path) -> str:
    return next(iter(_lines_from_the_end(log, 0)), "")[:160]


def states_a_cause(line: str) -> bool:
    return bool(remedy_for(line) or _CAUSE.search(line))


def fatal_line(log: Path, start: int = 0) -> str:
    """The last line after byte `start` that states an error, rather than pointing at an earlier one."""
    lines = _lines_from_the_end(log, start)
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
    stated = line if states_a_cause(line) else None
    remedy = remedy_for(stated or reason, uses)
    return RunError(f"{reason.rstrip('.')}. {remedy.advice}" if remedy else reason, line=stated)


class Remedy(NamedTuple):
    """The advice for one kind of failure."""

    cause: str
    """The failure's name, which is the same for all failures that one change would mend."""
    advice: str
    by_key: Mapping[str, str] = {}
    """Further advice, by arm key. Each piece is offered only to an arm whose kind uses that key."""


_KNOWN = {
    rf"{CANNOT_DRIVE}|abgate_scripted|(?:Scripted|Playback)(?:Executor|Platform)|CuedCollector": Remedy(
        "the scripted engine does not fit this version", OWN_LIMIT
    ),
    rf"\((\S+) {_NOT_THE_USERS}\)": Remedy(
        "the arm's kind does not fit this version, which lacks {}",
        "Use a version that docs/reference/stacks.md lists, or start this one with your own flags, as a `command` arm.",
    ),
    _UNKNOWN_FLAG: Remedy(
        "the flag {} is unknown",
        "This version has no such flag: remove it from the arm's arguments, or find its new name with --help.",
    ),
    r"argument (--?[\w-]+)\S*: invalid choice|invalid value '.*' for '(--[\w-]+)": Remedy(
        "the flag {} has a value that is unknown",
        "This version does not take that value: choose one that the line lists.",
    ),
    r"out of memory|OutOfMemoryError|No available memory for the cache|Not enough memory|Free memory on device|"
    r"larger than the available KV cache": Remedy(
        "out of memory",
        "Check that nothing else holds that memory, and that the model fits in it.",
        {
            "tp": "raise tp",
            "max_model_len": "lower max_model_len",
            "gpu_memory_utilization": "adjust gpu_memory_utilization",
        },
    ),
    r"No such file or directory: 'ninja'|Ninja is required|ninja: (?:command )?not found": Remedy(
        "ninja is missing",
        "Install ninja into the arm's venv, or onto its PATH: kernels are compiled at start-up.",
    ),
    r"GatedRepoError|gated repo|Access to model \S+ is restricted": Remedy(
        "the model is gated",
        "Accept its licence on the hub and export that account's HF_TOKEN.",
        {"model_cache": "stage the weights in model_cache"},
    ),
    r"address already in use|EADDRINUSE": Remedy(
        "a port is in use",
        "Stop what holds it, or take the fixed port out of the arm's arguments: a run picks free ones.",
    ),
    # The last two are our own words, for a server whose log states no error.
    r"was not ready within \S+ s: ": Remedy(
        "not ready in time",
        "Raise startup_timeout if it is slow. On GPUs, vLLM compiles kernels for minutes as it starts, unless "
        "`vllm download-kernels` was run in its environment.",
    ),
    r"was killed by signal 9 ": Remedy(
        "killed by SIGKILL",
        "Unless someone killed it, the kernel did, for want of RAM: see dmesg, or the limits of the job.",
    ),
}


def saying_whose_flag(line: str, arm_keys: str) -> str:
    """Mark a line about an unknown flag which is not in the text of the arm's keys, since no user can remove that."""
    found = re.search(_UNKNOWN_FLAG, line, re.IGNORECASE)
    if not found or re.search(rf"(?<![\w-]){found[1]}(?![\w-])", arm_keys.replace("_", "-") + arm_keys):
        return line
    return f"{line} ({found[1]} {_NOT_THE_USERS})"


def remedy_for(line: str, uses: Collection[str] = ()) -> Remedy | None:
    """Find the remedy for the failure that this line states. Its advice names only the arm keys in `uses`."""
    for pattern, remedy in _KNOWN.items():
        if found := re.search(pattern, line, re.IGNORECASE):
            ways = [way for key, way in remedy.by_key.items() if key in uses]
            advice = f"{remedy.advice} You can also {', or '.join(ways)}." if ways else remedy.advice
            return Remedy(remedy.cause.format(*filter(None, found.groups())), advice)
    return None
