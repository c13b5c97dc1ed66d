"""The sections that answer a sweep's questions: accuracy against cost, and throughput against interactivity."""

import os
from collections.abc import Iterator, Sequence

from pytest_abgate.records import Role
from pytest_abgate.report.plot import Axis, Plot, Point, Series, throughput_plot
from pytest_abgate.report.spending import dollars, mix
from pytest_abgate.stats.verdict import points
from pytest_abgate.sweep.choice import Priced, priced_cells
from pytest_abgate.sweep.collection import Collection
from pytest_abgate.sweep.section import Section, Text, change_text, to_report
from pytest_abgate.sweep.status import RunStatus


def accuracy_against_cost(collection: Collection) -> Iterator[Section]:
    for matrix, cells in priced_cells(collection.legs).items():
        rows: list[list[Text]] = [["cell", "model mix", "accuracy", "change (95% interval)", "cost", "baseline's cost"]]
        for cell in cells:
            models, figures = cell.run.model_mix.get("candidate"), cell.change
            scores = [points(figures.candidate or 0), change_text(figures)]
            costs = [dollars(cell.cost), dollars(cell.baseline_cost)]
            rows.append([to_report(cell.run.leg, cell.run), mix(models) if models else "-", *scores, *costs])
        lead = collection.choices[matrix].sentence
        yield Section(f"accuracy against cost: {matrix}", rows, left=2, lead=lead, plot=_cost_plot(cells))


def _cost_plot(cells: Sequence[Priced]) -> Plot:
    """Chart the cells. Each interval is that of the change, drawn from the cell's own baseline."""
    shared = os.path.commonprefix([cell.run.leg for cell in cells]).rstrip("0123456789.")  # noqa: RUF071 (no paths)

    def point(cell: Priced) -> Point:
        change, base = cell.change, cell.change.baseline or 0
        low, high = (100 * min(base + (end or 0), max(base, 1)) for end in (change.low, change.high))
        return Point(cell.cost, 100 * (change.candidate or 0), cell.run.leg.removeprefix(shared), low, high)

    baselines = [Point(cell.baseline_cost, 100 * (cell.change.baseline or 0), "baseline") for cell in cells]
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


def throughput_against_interactivity(collection: Collection) -> Iterator[Section]:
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
                rows.append([to_report(run.leg, run), arm.name, f"{best:,.1f}" if best else "unknown", accuracy or "-"])
        yield Section(f"throughput against interactivity: {model}", rows, left=2, plot=throughput_plot(curves))


def _accuracy_beside(run: RunStatus, role: Role, others: Sequence[RunStatus]) -> str | None:
    """The accuracy that another matrix has for the same model and arm, in its cell of the same name."""
    if run.cell is None:
        return None
    for other in others:
        score = other.scores.get(role)
        if other.finished and score is not None and _setting(other, role) == _setting(run, role):
            return points(score)
    return None


def _setting(run: RunStatus, role: Role) -> tuple[object, ...]:
    """What two runs need in common for one's accuracy to stand beside the other's speed."""
    cell_name = run.leg.removeprefix(run.cell.matrix) if run.cell else None
    arm_name = run.summary.arms[role].name if run.summary else None
    return run.model, run.scripted, cell_name, arm_name
