"""Shows a collection of runs: in a terminal, as Markdown or HTML, and as annotations on GitHub."""

import os
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_abgate.records import when
from pytest_abgate.report import github, html, markdown
from pytest_abgate.report.text import columns, one_line
from pytest_abgate.report.text import markdown as escaped
from pytest_abgate.stats.verdict import RED
from pytest_abgate.summary import ABOVE_FLOOR
from pytest_abgate.sweep import decisions
from pytest_abgate.sweep.collection import ON_A_CPU, Collection
from pytest_abgate.sweep.section import (
    Link,
    Section,
    Text,
    both_arms,
    change_text,
    log_of,
    to_report,
    without_empty_columns,
)
from pytest_abgate.sweep.status import RunStatus
from pytest_abgate.sweep.trend import trend

_OUTCOMES = (
    "regressed",
    "changed",
    "could not run",
    "incomplete",
    "never reported",
    "checks failed",
    "inconclusive",
    "ok",
)
_HEADER = ["leg", "runner", "started", "not a night", "status", "verdict", "score", "change (95% interval)"]
_HEADER += ["tokens/s per GPU"]


def headline(collection: Collection) -> str:
    outcomes = [run.outcome for run in collection.legs]
    counts = [f"{outcomes.count(each)} {each}" for each in _OUTCOMES if each in outcomes]
    marked = sum(bool(run.marks) for run in collection.legs)
    caveat = f"; {marked} had only a smoke, scripted or partial run" if marked else ""
    return f"{len(outcomes)} leg(s): {', '.join(counts)}{caveat}"


def _subject(collection: Collection) -> str:
    models = ", ".join(dict.fromkeys(run.model for run in collection.legs if run.model))
    times = sorted(run.started for run in collection.legs if run.started)
    span = " to ".join(dict.fromkeys(map(when, times[:1] + times[-1:])))
    folders = [str(folder) for run in collection.legs for folder in map(Path.absolute, run.folders)]
    return "; ".join(filter(None, (models, span, f"from {os.path.commonpath(folders)}" if folders else "")))


def _row(run: RunStatus, *, names_suite: bool) -> list[Text]:
    is_above_floor = run.verdict == "parity" and "baseline" not in run.scores
    return [
        to_report(f"{run.leg} ({run.suite})" if names_suite else run.leg, run),
        ON_A_CPU if run.on_cpu else run.runner or "-",
        when(run.started) if run.started else "-",
        ", ".join(run.marks) or "-",
        run.outcome,
        ABOVE_FLOOR if is_above_floor else run.verdict or "-",
        both_arms(run.scores, share=True),
        change_text(run.change),
        both_arms(run.throughput, share=False),
    ]


def _legs(runs: Sequence[RunStatus]) -> Section:
    names = [run.leg for run in runs]
    table = without_empty_columns([_HEADER, *(_row(run, names_suite=names.count(run.leg) > 1) for run in runs)])
    notes = ["Figures read baseline → candidate: overall pass^1, and the best throughput."]
    if scripted := [run.leg for run in runs if run.scripted]:
        notes.append(f"No real model was scored in: {', '.join(scripted)}.")
    for run in runs:
        if run.scripted_parties and not run.scripted:
            notes.append(f"In {run.leg}, the scripted model played the {' and the '.join(run.scripted_parties)}.")
    return Section("Legs", table, notes, left=sum(title in _HEADER[:6] for title in table[0]))


def _failures(collection: Collection) -> Iterator[Section]:
    for group in collection.failures:
        lines: list[Text] = [f"legs: {', '.join(group.legs)}", f"phase: {group.phase}", group.line]
        if group.remedy:
            lines.append(f"remedy: {group.remedy}")
        failed = [run for run in collection.legs if run.leg in group.legs and run.failure]
        lines += [Link(f"log: {log}", log) for run in failed if (log := log_of(run))]
        yield Section(f"{group.status}: {one_line(group.cause, 80)}", lines=lines)


def sections(collection: Collection) -> Iterator[Section]:
    yield from decisions.accuracy_against_cost(collection)
    yield _legs(collection.legs)
    yield from _failures(collection)
    for run in collection.legs:
        if run.verdict in RED:
            yield Section(f"{'changed' if run.verdict == 'changed' else 'regressed'}: {run.leg}", lines=run.reasons)
    yield from decisions.throughput_against_interactivity(collection)
    rates = [
        [name, str(each.runs), str(each.succeeded), f"{each.rate:.0%}"] for name, each in collection.runners.items()
    ]
    yield Section("Runners", [["runner", "runs", "reached a verdict", "success rate"], *rates])
    for leg, history in collection.trends.items():
        yield trend(leg, history, collection.pools.get(leg))


def _plain(texts: Sequence[Text]) -> list[str]:
    return [text.text if isinstance(text, Link) else text for text in texts]


def as_lines(collection: Collection) -> Iterator[str]:
    for section in sections(collection):
        yield section.title
        table = columns(list(map(_plain, section.table)), section.left) if section.table else []
        yield from (f"  {line}" for line in (section.lead, *table, *_plain(section.lines)) if line)
        yield ""
    yield headline(collection)


def as_markdown(collection: Collection) -> str:
    blocks = [f"## {headline(collection)}"]
    for section in sections(collection):
        table = markdown.table(list(map(_plain, section.table)), section.left) if section.table else ""
        blocks += [f"### {escaped(section.title)}", escaped(section.lead), table]
        blocks.append(markdown.bullets(_plain(section.lines)))
    return "\n\n".join(block for block in blocks if block) + "\n"


def as_html(collection: Collection, page: Path) -> str:
    """Render the page that will be saved at this path. Its links are relative, so it can move with the runs."""

    def linked(texts: Sequence[Text]) -> list[Any]:
        return [text if isinstance(text, str) else {"text": text.text, "href": _href(text, page)} for text in texts]

    state = "parity" if all(run.verdict == "parity" and not run.marks for run in collection.legs) else "inconclusive"
    if collection.failures:
        state = "incomplete"
    elif any(run.status == "regressed" for run in collection.legs):
        state = "regression"
    elif any(run.status == "changed" for run in collection.legs):
        state = "changed"
    shown = [
        each._replace(table=list(map(linked, each.table)), lines=linked(each.lines)) for each in sections(collection)
    ]
    texts = {"headline": headline(collection), "subject": _subject(collection)}
    return html.page("abgate: many runs", html.render("collection.html", state=state, sections=shown, **texts))


def _href(link: Link, page: Path) -> str:
    return urllib.parse.quote(os.fsencode(os.path.relpath(link.path.resolve(), page.resolve().parent)))


def annotations(collection: Collection) -> Iterator[str]:
    for group in collection.failures:
        message = f"{group.line} ({group.phase}; {', '.join(group.legs)}). {group.remedy or ''}"
        yield github.annotation("error", f"{len(group.legs)} leg(s) {group.status}", message)
    for run in collection.legs:
        if run.status in ("regressed", "changed"):
            yield github.annotation("warning", f"{run.leg} {run.status}", "; ".join(run.reasons))
