"""Shows a collection of runs: in a terminal, as Markdown or HTML, and as annotations on GitHub."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pytest_abgate.records import Role
from pytest_abgate.report import github, html, markdown
from pytest_abgate.report.text import columns, one_line
from pytest_abgate.report.text import markdown as escaped
from pytest_abgate.stats.verdict import points
from pytest_abgate.summary import ABOVE_FLOOR
from pytest_abgate.sweep.collection import Collection
from pytest_abgate.sweep.status import RunStatus

_NIGHTS_SHOWN = 14


class Section(NamedTuple):
    """One titled part of the overview, with a table, lines of text, or both. Its text is not escaped yet."""

    title: str
    table: Sequence[Sequence[str]] = ()
    lines: Sequence[str] = ()
    left: int = 1
    """How many of the table's columns are aligned left."""


def _figures_text(figures: Mapping[Role, float | None], *, share: bool) -> str:
    shown = []
    for figure in figures.values():
        if figure is None:
            shown.append("unknown")
        else:
            shown.append(points(figure) if share else f"{figure:,.1f}")
    return " → ".join(shown) if set(shown) - {"unknown"} else "-"


def _cells(run: RunStatus) -> list[str]:
    scores, throughput = _figures_text(run.scores, share=True), _figures_text(run.throughput, share=False)
    is_above_floor = run.verdict == "parity" and "baseline" not in run.scores
    return [run.status, ABOVE_FLOOR if is_above_floor else run.verdict or "-", scores, throughput]


def headline(collection: Collection) -> str:
    statuses = [run.status for run in collection.legs]
    order = ("regressed", "could not run", "incomplete", "never reported", "checks failed", "ok")
    counts = [f"{statuses.count(each)} {each}" for each in order if each in statuses]
    return f"{len(statuses)} leg(s): {', '.join(counts)}"


def sections(collection: Collection) -> Iterator[Section]:
    figures = ["status", "verdict", "score", "tokens/s per GPU"]
    rows = [[run.leg, run.runner or "-", *_cells(run)] for run in collection.legs]
    scripted = [run.leg for run in collection.legs if run.scripted]
    notes = ["Figures read baseline → candidate: overall pass^1, and the best throughput."]
    if scripted:
        notes.append(f"No real model was scored in: {', '.join(scripted)}.")
    for run in collection.legs:
        if run.scripted_parties and not run.scripted:
            notes.append(f"In {run.leg}, the scripted model played the {' and the '.join(run.scripted_parties)}.")
    yield Section("Legs", [["leg", "runner", *figures], *rows], notes, left=4)
    for run in collection.legs:
        if run.verdict == "regression":
            yield Section(f"regressed: {run.leg}", lines=run.reasons)
    for group in collection.failures:
        lines = [f"legs: {', '.join(group.legs)}", f"phase: {group.phase}", group.line]
        if group.remedy:
            lines.append(f"remedy: {group.remedy}")
        yield Section(f"{group.status}: {one_line(group.cause, 80)}", lines=lines)
    rates = [
        [name, str(each.runs), str(each.succeeded), f"{each.rate:.0%}"] for name, each in collection.runners.items()
    ]
    yield Section("Runners", [["runner", "runs", "reached a verdict", "success rate"], *rates])
    for leg, nights in collection.trends.items():
        rows = [[run.started.replace("T", " ")[:16] or "-", *_cells(run)] for run in nights[-_NIGHTS_SHOWN:]]
        yield Section(f"trend: {leg}", [["started (UTC)", *figures], *rows], left=3)


def as_lines(collection: Collection) -> Iterator[str]:
    for section in sections(collection):
        yield section.title
        table = columns(section.table, section.left) if section.table else []
        for line in (*table, *section.lines):
            yield f"  {line}"
        yield ""
    yield headline(collection)


def as_markdown(collection: Collection) -> str:
    blocks = [f"## {headline(collection)}"]
    for section in sections(collection):
        table = markdown.table(section.table, section.left) if section.table else ""
        blocks += [f"### {escaped(section.title)}", table, markdown.bullets(section.lines)]
    return "\n\n".join(block for block in blocks if block) + "\n"


def as_html(collection: Collection) -> str:
    statuses = {run.status for run in collection.legs}
    state = "parity" if all(run.verdict == "parity" for run in collection.legs) else "inconclusive"
    if collection.failures:
        state = "incomplete"
    elif "regressed" in statuses:
        state = "regression"
    body = html.render("collection.html", headline=headline(collection), state=state, sections=sections(collection))
    return html.page("abgate", body)


def annotations(collection: Collection) -> Iterator[str]:
    for group in collection.failures:
        message = f"{group.line} ({group.phase}; {', '.join(group.legs)}). {group.remedy or ''}"
        yield github.annotation("error", f"{len(group.legs)} leg(s) {group.status}", message)
    for run in collection.legs:
        if run.status == "regressed":
            yield github.annotation("warning", f"{run.leg} regressed", "; ".join(run.reasons))
