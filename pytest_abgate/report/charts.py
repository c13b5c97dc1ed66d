"""Where a chart's marks go. The template draws them, in shares of its width."""

import math
from typing import Any, NamedTuple

from pytest_abgate.scoring import scoring_of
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


class Curves(NamedTuple):
    """The chart of throughput against interactivity, in a box of 100 by 100 with its origin at the bottom left."""

    unit: str
    points: dict[str, list[tuple[float, float, int]]]
    """Each arm's points, as x, y and concurrency."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def _step(span: float) -> float:
    """Choose a round step that cuts the span into about five parts."""
    unit = 10.0 ** math.floor(math.log10(span / 5))
    return next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 6)


def differences(summary: Summary) -> Differences | None:
    """Lay out the chart of differences, or return None if the run has no intervals to show."""
    groups: list[tuple[str, Figures]] = [(each.domain, each) for each in summary.per_domain]
    if len(groups) > 1:
        groups.append(("overall", summary.overall))
    ks = sorted({1, summary.k or 1}) if summary.binary else [1]
    rows = []
    for name, figures in groups:
        for k in ks:
            figure = figures.pass_at.get(k)
            if figure and figure.low is not None and figure.delta is not None and figure.high is not None:
                label = f"{name} pass^{k}" if summary.binary else name
                rows.append((label, figure.low, figure.delta, figure.high, interval(figure)))
    if not rows or not scoring_of(summary).shows_differences:
        return None
    least = min(-2 * summary.tolerance, -0.02, *(row[1] for row in rows))
    most = max(0.02, *(row[3] for row in rows))
    step = _step(most - least)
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


def curves(summary: Summary) -> Curves | None:
    """Lay out the chart of throughput, or return None if the run measured none."""
    known: dict[str, list[Any]] = {}
    for role in summary.arms:
        measured = [getattr(level, role) for level in summary.throughput or ()]
        known[role] = [point for point in measured if point and point["median_intvty"]]
    everything = [point for points in known.values() for point in points]
    if not everything:
        return None
    per_gpu = all(point["tput_per_gpu"] for point in everything)
    key = "tput_per_gpu" if per_gpu else "total_token_throughput"
    right, x_ticks = _axis(max(point["median_intvty"] for point in everything))
    top, y_ticks = _axis(max(point[key] for point in everything))
    points = {
        role: [(100 * point["median_intvty"] / right, 100 * point[key] / top, point["conc"]) for point in each]
        for role, each in known.items()
    }
    return Curves("tokens a second per GPU" if per_gpu else "tokens a second", points, x_ticks, y_ticks)


def _axis(largest: float) -> tuple[float, list[tuple[float, str]]]:
    """Return the end of an axis that starts at 0 and reaches `largest`, and its ticks."""
    step = _step(largest)
    count = math.ceil(largest / step)
    return step * count, [(100 * each / count, f"{each * step:,.10g}") for each in range(count + 1)]
