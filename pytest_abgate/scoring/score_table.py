"""The table of pass^k by domain, which paired runs and lone candidates share."""

from collections.abc import Callable, Sequence

from pytest_abgate.scoring.protocol import Table
from pytest_abgate.stats.figures import Figure
from pytest_abgate.summary import Figures, Summary

Cells = Callable[[Figure], list[str]]
LastCell = Callable[[str, Figures], str]


def score_table(summary: Summary, titles: Sequence[str], cells: Cells, last_cell: LastCell) -> Table:
    """One row for each domain and k. `cells` shows a figure, and `last_cell` ends the first row of each domain."""
    rows = [["domain", "tasks", "metric", *(arm.name for arm in summary.arms.values()), *titles]]
    groups: list[tuple[str, int | None, Figures]] = [
        (each.domain, each.n["candidate"].tasks, each) for each in summary.per_domain
    ]
    if len(groups) > 1 and summary.mean_of_domains:
        groups.append(("mean of categories", summary.overall.tasks, summary.mean_of_domains))
        groups.append(("mean of entries (decides)", summary.overall.tasks, summary.overall))
    elif len(groups) > 1:
        groups.append(("overall", summary.overall.tasks, summary.overall))
    for name, tasks, figures in groups:
        # A score file does not say what its k is.
        by_k = {str(k): each for k, each in figures.pass_at.items()} or {"1": figures.pass1, "k": figures.passk}
        for k, figure in by_k.items():
            metric = f"pass^{k}" if summary.binary else "mean"
            if k == "1":
                count = "unknown" if tasks is None else f"{tasks:,}"
                rows.append([name, count, metric, *cells(figure), last_cell(name, figures)])
            else:
                rows.append(["", "", metric, *cells(figure), ""])
    return rows
