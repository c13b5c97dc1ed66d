"""Keeps what a model or a log said from acting on a terminal, a workflow or a Markdown page."""

import re
from collections.abc import Sequence

# C0 and C1 controls but for tab and newline, line and direction marks, and what XML cannot hold.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Escape control characters, and break up anything that GitHub's runner would take for a command."""
    shown = _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    # GitHub's runner obeys "::" at the start of a line, and "##[" anywhere in it.
    return re.sub(r"(?m)^(\s*):(?=:)", r"\1: ", shown).replace("##[", "## [")


def one_line(text: str, limit: int = 0) -> str:
    """Make a text printable on one line, and cut it to `limit` characters if a limit is given."""
    line = printable(text.replace("\n", "\\n").replace("\t", " "))
    return line if not limit or len(line) <= limit else f"{line[: limit - 1]}…"


def markdown(text: str) -> str:
    """Escape a text for Markdown. An underscore inside a word is left alone, so fault names can be searched for."""
    line = one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*\[\]|~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|(?<=\w):(?=//)|(?<=www)\.", r"\\\g<0>", line)


def markdown_code(text: str) -> str:
    """Write a text as inline code, with a fence longer than any run of backticks in it."""
    line = one_line(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"


def columns(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """A table for a terminal. The first `left` columns are aligned left, and the others right."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([*map(str.ljust, row[:left], widths), *map(str.rjust, row[left:], widths[left:])]).rstrip()
        for row in cells
    ]


def duration(seconds: float) -> str:
    """A length of time such as `42s`, `3m05s` or `1h20m`."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"
