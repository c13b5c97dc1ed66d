"""Shows a collection of runs, section by section: in a terminal, as Markdown or HTML, and as annotations."""

import os
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_abgate.errors import counted
from pytest_abgate.records import Role, when
from pytest_abgate.report import html, logprobs, markdown
from pytest_abgate.report.charts import Axis, Plot, Point, Series, throughput_plot
from pytest_abgate.report.files import HTML
from pytest_abgate.report.markdown import annotation
from pytest_abgate.report.tables import dollars, mix
from pytest_abgate.report.text import columns, one_line
from pytest_abgate.report.text import markdown as escaped
from pytest_abgate.stats.scores import Figure
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.sweep.collection import (
    ON_A_CPU,
    Collection,
    Pool,
    Priced,
    arrivals,
    build_name,
    priced_cells,
    standing,
)
from pytest_abgate.sweep.status import RunStatus
from pytest_abgate.verdict.scores import RED, chance, interval, points
from pytest_abgate.verdict.summary import ABOVE_FLOOR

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
_LAST_TITLES = ["change (95% interval)", "tokens/s per GPU", "largest KL"]
_LEGS_HEADER = ["leg", "runner", "started", "not a night", "status", "verdict", "defects", "score", *_LAST_TITLES]

_NIGHTS_SHOWN, _REASONS_SHOWN = 14, 6
_TREND_HEADER = [
    "started",
    "status",
    "not a night",
    "baseline",
    "candidate",
    "new defects",
    "scored pairs",
    "score",
    *_LAST_TITLES,
]


class Link(NamedTuple):
    """A text that leads to a file. Only a page can follow it."""

    text: str
    path: Path
    anchor: str | None = None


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
    states: Sequence[str] = ()
    """The state of each row below the header, by which a page colours it."""


def _to_report(text: str, run: RunStatus) -> Text:
    """Link a text to a run's report, or to its log if it left no report."""
    path = next((folder / HTML for folder in run.folders if (folder / HTML).is_file()), None) or _log_of(run)
    return Link(text, path, html.node_in(text)) if path else text


def _log_of(run: RunStatus) -> Path | None:
    """The log that says why a run failed: the one that holds its fatal line, or else that of its pytest."""
    for folder in map(RunFolder, run.folders):
        arm = run.failure and run.failure.arm
        logs = sorted(folder.logs.glob(f"{arm}-*.log")) if arm else []
        line = run.failure.line[:80].encode() if run.failure else b""
        logs.sort(key=lambda log: line not in log.read_bytes())
        if found := next((log for log in (*logs, folder.job_log) if log.is_file()), None):
            return found
    return None


def _both_arms(run: RunStatus, figures: Mapping[Role, float | None], *, share: bool) -> str:
    if run.summary is None or all(figure is None for figure in figures.values()):
        return "-"

    def shown(figure: float | None) -> str:
        return "unknown" if figure is None else points(figure) if share else f"{figure:,.1f}"

    return " → ".join(f"{run.summary.arms[role].name} {shown(figure)}" for role, figure in figures.items())


def _state(run: RunStatus) -> str:
    return "incomplete" if run.failure else run.verdict or ""


def _change_text(figure: Figure | None) -> str:
    return "-" if figure is None or figure.delta is None else f"{figure.delta * 100:+.1f} ({interval(figure)})"


def _without_empty_columns(rows: Sequence[Sequence[Text]]) -> list[list[Text]]:
    kept = [column for column in zip(*rows, strict=True) if set(column[1:]) != {"-"}]
    return [list(row) for row in zip(*kept, strict=True)]


def headline(collection: Collection) -> str:
    outcomes = [run.outcome for run in collection.legs]
    counts = [f"{outcomes.count(each)} {each}" for each in _OUTCOMES if each in outcomes]
    marked = sum(bool(run.marks) for run in collection.legs)
    caveat = f"; {marked} had only a smoke, scripted or partial run" if marked else ""
    return f"{counted(len(outcomes), 'leg')}: {', '.join(counts)}{caveat}"


def _subject(collection: Collection) -> str:
    models = ", ".join(dict.fromkeys(run.model for run in collection.legs if run.model))
    times = sorted(run.started for run in collection.legs if run.started)
    span = " to ".join(dict.fromkeys(map(when, times[:1] + times[-1:])))
    folders = [str(folder) for run in collection.legs for folder in map(Path.absolute, run.folders)]
    return "; ".join(filter(None, (models, span, f"from {os.path.commonpath(folders)}" if folders else "")))


def _leg_row(run: RunStatus, *, names_suite: bool) -> list[Text]:
    is_above_floor = run.verdict == "parity" and run.summary is not None and run.summary.scoring == "floor"
    return [
        _to_report(f"{run.leg} ({run.suite})" if names_suite else run.leg, run),
        ON_A_CPU if run.on_cpu else run.runner or "-",
        when(run.started) if run.started else "-",
        ", ".join(run.marks) or "-",
        run.outcome,
        ABOVE_FLOOR if is_above_floor else run.verdict or "-",
        "-" if run.defects is None else str(run.defects),
        _both_arms(run, run.scores, share=True),
        _change_text(run.change),
        _both_arms(run, run.throughput, share=False),
        "-" if run.kl is None else logprobs.figure(run.kl),
    ]


def _legs(runs: Sequence[RunStatus]) -> Section:
    names = [run.leg for run in runs]
    table = _without_empty_columns(
        [_LEGS_HEADER, *(_leg_row(run, names_suite=names.count(run.leg) > 1) for run in runs)]
    )
    notes = ["A score is the overall pass^1, and a throughput is that of the best concurrency."]
    if scripted := dict.fromkeys(run.leg for run in runs if run.scripted):
        notes.append(f"No real model was scored in: {', '.join(scripted)}.")
    for run in runs:
        if run.scripted_parties and not run.scripted:
            notes.append(f"In {run.leg}, the scripted model played the {' and the '.join(run.scripted_parties)}.")
    return Section(
        "Legs", table, notes, left=sum(title in _LEGS_HEADER[:6] for title in table[0]), states=list(map(_state, runs))
    )


def _failures(collection: Collection) -> Iterator[Section]:
    for group in collection.failures:
        lines: list[Text] = [f"legs: {', '.join(group.legs)}", f"phase: {group.phase}", group.line]
        if group.remedy:
            lines.append(f"remedy: {group.remedy}")
        failed = [run for run in collection.legs if run.leg in group.legs and run.failure]
        lines += [Link(f"log: {log}", log) for run in failed if (log := _log_of(run))]
        yield Section(f"{group.status}: {one_line(group.cause, 80)}", lines=lines)


def sections(collection: Collection) -> Iterator[Section]:
    yield from _accuracy_against_cost(collection)
    yield _legs(collection.legs)
    yield from _failures(collection)
    for run in collection.legs:
        if run.verdict in RED:
            name = f"{run.leg} ({run.suite})" if sum(each.leg == run.leg for each in collection.legs) > 1 else run.leg
            lines = [_to_report(reason, run) for reason in run.reasons[:_REASONS_SHOWN]]
            if more := run.reasons[_REASONS_SHOWN:]:
                lines.append(_to_report(f"and {len(more)} more in its report", run))
            yield Section(f"{'changed' if run.verdict == 'changed' else 'regressed'}: {name}", lines=lines)
    yield from _throughput(collection)
    rates = [
        [name, str(each.runs), str(each.succeeded), f"{each.rate:.0%}"] for name, each in collection.runners.items()
    ]
    yield Section("Runners", [["runner", "runs", "reached a verdict", "success rate"], *rates])
    for leg, history in collection.trends.items():
        yield _trend(leg, history, collection.pools.get(leg))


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
    path = urllib.parse.quote(os.fsencode(os.path.relpath(link.path.resolve(), page.resolve().parent)))
    return f"{path}#{link.anchor}" if link.anchor else path


def annotations(collection: Collection) -> Iterator[str]:
    for group in collection.failures:
        message = f"{group.line} ({group.phase}; {', '.join(group.legs)}). {group.remedy or ''}"
        yield annotation("error", f"{counted(len(group.legs), 'leg')} {group.status}", message)
    for run in collection.legs:
        if run.status in ("regressed", "changed"):
            yield annotation("warning", f"{run.leg} {run.status}", "; ".join(run.reasons))


def _trend(leg: str, history: Sequence[RunStatus], pool: Pool | None) -> Section:
    stands = standing(history)
    came = list(arrivals([run for run in history if _played_alike(run, stands)]))
    counts = {run.folder: str(len(defects)) for run, defects, _ in came}
    rows = [_trend_row(run, counts.get(run.folder, "-")) for run in history[-_NIGHTS_SHOWN:]]
    lines = [line for each in came for line in _arrival(*each)]
    table = _without_empty_columns([_TREND_HEADER, *rows])
    states = list(map(_state, history[-_NIGHTS_SHOWN:]))
    return Section(f"trend: {leg}", table, lines, len(table[0]), lead=_pooled(pool) if pool else "", states=states)


def _played_alike(run: RunStatus, other: RunStatus) -> bool:
    """Whether a defect that only one of two runs shows is news. Another choice of tests would explain it."""
    choices = [each.manifest.whole if each.manifest and each.manifest.partial else () for each in (run, other)]
    return run.marks == other.marks and choices[0] == choices[1]


def _trend_row(run: RunStatus, new_defects: str) -> list[Text]:
    coverage = run.summary and run.summary.coverage
    builds = [build_name(run.manifest, role) if run.manifest else "unknown" for role in ("baseline", "candidate")]
    return [
        _to_report(when(run.started) if run.started else "unknown", run),
        run.outcome,
        ", ".join(run.marks) or "-",
        *(build.replace("unknown", "-") for build in builds),
        new_defects,
        f"{coverage.scored} of {coverage.pairs}" if coverage else "-",
        _both_arms(run, run.scores, share=True),
        _change_text(run.change),
        _both_arms(run, run.throughput, share=False),
        "-" if run.kl is None else logprobs.figure(run.kl),
    ]


def _arrival(run: RunStatus, defects: Sequence[str], changes: Sequence[str]) -> Iterator[Text]:
    yield from (_to_report(f"first on {when(run.started)}: {defect}", run) for defect in defects)
    yield f"changed then: {'; '.join(changes) or 'nothing that a run records'}"


def _pooled(pool: Pool) -> str:
    verdict = "which shows a drop" if pool.shows_a_drop else "which shows no drop beyond chance and the tolerance"
    return (
        f"Over {len(pool.nights)} like nights and {pool.tasks} tasks, the score changed by {_change_text(pool.change)} "
        f"points, {chance(pool.p)}, {verdict}. That spans the candidate's builds {'; '.join(pool.builds)}, and decides "
        "nothing."
    )


def _accuracy_against_cost(collection: Collection) -> Iterator[Section]:
    for matrix, cells in priced_cells(collection.legs).items():
        rows: list[list[Text]] = [["cell", "model mix", "accuracy", "change (95% interval)", "cost", "baseline's cost"]]
        for cell in cells:
            models, figures = cell.run.model_mix.get("candidate"), cell.change
            scores = [points(figures.candidate or 0), _change_text(figures)]
            costs = [dollars(cell.cost), dollars(cell.baseline_cost)]
            rows.append([_to_report(cell.run.leg, cell.run), mix(models) if models else "-", *scores, *costs])
        lead, plot = collection.choices[matrix].sentence, _cost_plot(cells, collection.choices[matrix].cell)
        yield Section(f"accuracy against cost: {matrix}", rows, left=2, lead=lead, plot=plot)


def _cost_plot(cells: Sequence[Priced], chosen: str | None) -> Plot:
    """Chart the cells. Each interval is that of the change, drawn from the cell's own baseline."""
    shared = os.path.commonprefix([cell.run.leg for cell in cells]).rstrip("0123456789.")  # noqa: RUF071 (no paths)

    def point(cell: Priced) -> Point:
        change, base = cell.change, cell.change.baseline or 0
        low, high = (100 * min(base + (end or 0), max(base, 1)) for end in (change.low, change.high))
        is_chosen = cell.run.leg == chosen
        label = cell.run.leg.removeprefix(shared) + (" (chosen)" if is_chosen else "")
        return Point(cell.cost, 100 * (change.candidate or 0), label, low, high, is_ringed=is_chosen)

    baselines = [
        Point(cell.baseline_cost, 100 * (cell.change.baseline or 0), "baseline", is_ringed=True) for cell in cells
    ]
    series = [
        Series("baseline", list(dict.fromkeys(baselines)), "none"),
        Series("cells", list(map(point, cells)), "none"),
    ]
    if weak := next((cell for cell in cells if _uses_one_other_model(cell.run)), None):
        strong = Point(weak.baseline_cost, 100 * (weak.change.baseline or 0))
        series.append(Series("a random mix of the two models", [point(weak), strong], "dashed"))
    drawn = [each for one in series for each in one.points]
    heights = [value for each in drawn for value in (each.y, each.low, each.high) if value is not None]
    return Plot(
        Axis.around("total cost in dollars", [0, *(each.x for each in drawn)]), Axis.around("accuracy", heights), series
    )


def _uses_one_other_model(run: RunStatus) -> bool:
    baseline, candidate = ({name for name, calls in (each or {}).items() if calls} for each in run.model_mix.values())
    return len(candidate) == 1 and candidate != baseline


def _throughput(collection: Collection) -> Iterator[Section]:
    by_model: dict[str | None, list[RunStatus]] = {}
    for run in collection.legs:
        if run.summary and run.summary.throughput:
            by_model.setdefault(run.model, []).append(run)
    for model, runs in by_model.items():
        curves = {}
        rows: list[list[Text]] = [["cell", "arm", "best tokens/s per GPU", "accuracy"]]
        for run in runs:
            assert run.summary is not None
            for role, arm in run.summary.arms.items():
                accuracy, best = _accuracy_beside(run, role, collection.legs), run.throughput.get(role)
                name = f"{run.leg}: {arm.name}" + (f" (accuracy {accuracy})" if accuracy else "")
                curves[name] = [getattr(level, role) for level in run.summary.throughput or ()]
                rows.append(
                    [_to_report(run.leg, run), arm.name, f"{best:,.1f}" if best else "unknown", accuracy or "-"]
                )
        yield Section(f"throughput: {model}", rows, left=2, plot=throughput_plot(curves))


def _accuracy_beside(run: RunStatus, role: Role, others: Sequence[RunStatus]) -> str | None:
    """The accuracy that another matrix has for the same model and arm, in its cell of the same name."""
    if run.cell is None:
        return None
    for other in others:
        score = other.scores.get(role)
        if other.finished and score is not None and _matching_key(other, role) == _matching_key(run, role):
            return points(score)
    return None


def _matching_key(run: RunStatus, role: Role) -> tuple[object, ...]:
    """What two runs need in common for one's accuracy to stand beside the other's speed."""
    cell_name = run.leg.removeprefix(run.cell.matrix) if run.cell else None
    arm_name = run.summary.arms[role].name if run.summary else None
    return run.model, run.scripted, cell_name, arm_name
