"""Where a chart's marks go. The template draws them, in shares of its width."""

import math
from typing import NamedTuple

from pytest_abgate.report.plot import Plot, round_step, throughput_plot
from pytest_abgate.stats.verdict import interval
from pytest_abgate.summary import Figures, Summary


class Bar(NamedTuple):
    """One difference in score and its interval, as positions from 0 to 100 along the axis."""

    label: str
    low: float
    delta: float
    high: float
    text: str
    fell: bool
    """Whether the whole interval is below 0."""


class Differences(NamedTuple):
    """The chart of differences in score: its bars, its ticks, and the positions of 0 and of the tolerance."""

    bars: list[Bar]
    ticks: list[tuple[float, str]]
    zero: float
    tolerance: float


def differences(summary: Summary) -> Differences | None:
    """Lay out the chart of differences, or return None if the run has no intervals to show."""
    groups: list[tuple[str, Figures]] = [(each.domain, each) for each in summary.per_domain]
    if len(groups) > 1:
        groups.append(("mean of entries" if summary.mean_of_domains else "overall", summary.overall))
    ks = sorted({1, summary.k or 1}) if summary.binary else [1]
    rows = []
    for name, figures in groups:
        for k in ks:
            figure = figures.pass_at.get(k)
            if figure and figure.low is not None and figure.delta is not None and figure.high is not None:
                label = f"{name} pass^{k}" if summary.binary else name
                rows.append((label, figure.low, figure.delta, figure.high, interval(figure)))
    if not rows or summary.scoring in ("recorded", "shadow", "exact", "speed"):
        return None
    least = min(-2 * summary.tolerance, -0.02, *(row[1] for row in rows))
    most = max(0.02, *(row[3] for row in rows))
    step = round_step(most - least)
    first, last = math.floor(least / step), math.ceil(most / step)

    def at(value: float) -> float:
        return round(100 * (value / step - first) / (last - first), 2)

    return Differences(
        bars=[
            Bar(name, at(low), at(delta), at(high), f"{delta * 100:+.1f} ({text})", high < 0)
            for name, low, delta, high, text in rows
        ],
        ticks=[(at(each * step), f"{each * step * 100:+g}" if each else "0") for each in range(first, last + 1)],
        zero=at(0),
        tolerance=at(-summary.tolerance),
    )


def curves(summary: Summary) -> Plot | None:
    """Lay out the chart of throughput, or return None if the run measured none."""
    levels = summary.throughput or ()
    return throughput_plot({arm.name: [getattr(each, role) for each in levels] for role, arm in summary.arms.items()})
