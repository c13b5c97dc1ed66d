"""How the subcommands print, save and exit."""

import sys
from collections.abc import Callable
from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.records import Record
from pytest_abgate.report import markdown, terminal
from pytest_abgate.report.markdown import annotations, publish_on_github
from pytest_abgate.report.text import one_line
from pytest_abgate.verdict.summary import Summary


def say(line: str) -> None:
    print(one_line(line), flush=True)


def remark(line: str) -> None:
    """Say something beside a command's output, which may be on its way into a file."""
    print(one_line(line), file=sys.stderr, flush=True)


def save_json(path: str | None, record: Record) -> None:
    save(path, lambda: record.model_dump_json(indent=1) + "\n")


def save(path: str | None, text: Callable[[], str]) -> None:
    """Write `text()` to the path that an option gave. Without a path, the text is never made."""
    if path:
        try:
            file = Path(path).expanduser()
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text(), encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}.") from None


def show_summary(summary: Summary, *, verbose: bool = False) -> None:
    for command in publish_on_github(markdown.render(summary), annotations(summary)):
        print(command)
    for line, _ in terminal.lines(summary, verbose=verbose):
        say(line)


def exit_code(state: str | None) -> int:
    """Return the exit code for a verdict's state."""
    return {"regression": 1, "changed": 1, "incomplete": 2}.get(state or "", 0)
