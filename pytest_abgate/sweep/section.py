"""One part of the overview of many runs, and the cells that several parts share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.records import Role
from pytest_abgate.report.files import HTML
from pytest_abgate.report.plot import Plot
from pytest_abgate.stats.figures import Figure
from pytest_abgate.stats.verdict import interval, points
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.sweep.status import RunStatus


class Link(NamedTuple):
    """A text that leads to a file. Only a page can follow it."""

    text: str
    path: Path


Text = str | Link


class Section(NamedTuple):
    """One titled part of the overview, with a table, lines of text, or both. Its text is not escaped yet."""

    title: str
    table: Sequence[Sequence[Text]] = ()
    lines: Sequence[Text] = ()
    left: int = 1
    """How many of the table's columns are aligned left."""
    lead: str = ""
    """A sentence that answers the section's question."""
    plot: Plot | None = None


def to_report(text: str, run: RunStatus) -> Text:
    """Link a text to a run's report, or to its log if it left no report."""
    path = next((folder / HTML for folder in run.folders if (folder / HTML).is_file()), None) or log_of(run)
    return Link(text, path) if path else text


def log_of(run: RunStatus) -> Path | None:
    """The log that says why a run failed: the one that holds its fatal line, or else that of its pytest."""
    for folder in map(RunFolder, run.folders):
        arm = run.failure and run.failure.arm
        logs = sorted(folder.logs.glob(f"{arm}-*.log")) if arm else []
        line = run.failure.line[:80].encode() if run.failure else b""
        logs.sort(key=lambda log: line not in log.read_bytes())
        if found := next((log for log in (*logs, folder.job_log) if log.is_file()), None):
            return found
    return None


def both_arms(figures: Mapping[Role, float | None], *, share: bool) -> str:
    shown = []
    for figure in figures.values():
        if figure is None:
            shown.append("unknown")
        else:
            shown.append(points(figure) if share else f"{figure:,.1f}")
    return " → ".join(shown) if set(shown) - {"unknown"} else "-"


def change_text(figure: Figure | None) -> str:
    return "-" if figure is None or figure.delta is None else f"{figure.delta * 100:+.1f} ({interval(figure)})"


def without_empty_columns(rows: Sequence[Sequence[Text]]) -> list[list[Text]]:
    kept = [column for column in zip(*rows, strict=True) if set(column[1:]) != {"-"}]
    return [list(row) for row in zip(*kept, strict=True)]
