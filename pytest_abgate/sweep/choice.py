"""Which cell of a priced matrix to ship: the cheapest one whose drop in accuracy is within the tolerance."""

from collections.abc import Sequence
from typing import NamedTuple

from pytest_abgate.records import Record
from pytest_abgate.report.spending import accuracy_change, dollars, saving
from pytest_abgate.stats.figures import Figure
from pytest_abgate.stats.verdict import RED, points
from pytest_abgate.sweep.status import RunStatus


class Choice(Record):
    """The answer for one matrix."""

    cell: str | None
    """The chosen cell, or None if every cell drops by more than the tolerance."""
    larger_drop_is_ruled_out: bool | None
    sentence: str


class Priced(NamedTuple):
    """A cell that has a verdict, with both arms' cost and accuracy."""

    run: RunStatus
    baseline_cost: float
    cost: float
    change: Figure
    tolerance: float

    @property
    def is_within_tolerance(self) -> bool:
        return -(self.change.delta or 0) <= self.tolerance


def priced_cells(runs: Sequence[RunStatus]) -> dict[str, list[Priced]]:
    """The priced cells of each matrix, the cheapest first."""
    found: dict[str, list[Priced]] = {}
    for run in runs:
        baseline, candidate = run.cost.get("baseline"), run.cost.get("candidate")
        is_scored = run.finished and run.change is not None and run.change.delta is not None
        if run.cell and run.summary and run.change and is_scored and baseline is not None and candidate is not None:
            cell = Priced(run, baseline, candidate, run.change, run.summary.tolerance)
            found.setdefault(run.cell.matrix, []).append(cell)
    return {matrix: sorted(cells, key=lambda cell: cell.cost) for matrix, cells in found.items()}


def choices_among(runs: Sequence[RunStatus]) -> dict[str, Choice]:
    return {matrix: _choose(cells) for matrix, cells in priced_cells(runs).items()}


def _choose(cells: Sequence[Priced]) -> Choice:
    matrix = cells[0].run.cell
    absent = [name for name in (matrix.cells if matrix else ()) if name not in {cell.run.leg for cell in cells}]
    left_out = f" These cells have no verdict or no cost, and are left out: {', '.join(absent)}." if absent else ""
    if len({tuple(cell.run.manifest.pairs) if cell.run.manifest else () for cell in cells}) > 1:
        sentence = "The cells played different tasks, so their costs do not compare."
        return Choice(cell=None, larger_drop_is_ruled_out=None, sentence=sentence + left_out)
    best = next((cell for cell in cells if cell.is_within_tolerance), None)
    if best is None:
        sentence = f"Every cell drops by more than {points(cells[0].tolerance)} points, so keep the baseline."
        return Choice(cell=None, larger_drop_is_ruled_out=None, sentence=sentence + left_out)
    is_ruled_out = best.change.low is not None and -best.change.low <= best.tolerance
    sentence = (
        f"{best.run.leg} is the cheapest cell whose drop is within {points(best.tolerance)} points. It "
        f"{saving(best.baseline_cost, best.cost)} ({dollars(best.cost)} against {dollars(best.baseline_cost)}), and "
        f"{accuracy_change(best.change)}, so a larger drop is {'ruled out' if is_ruled_out else 'not ruled out'}."
    )
    if best.run.verdict in RED:
        sentence += f" But its verdict is {best.run.verdict}: {best.run.reasons[0]}."
    return Choice(cell=best.run.leg, larger_drop_is_ruled_out=is_ruled_out, sentence=sentence + left_out)
