"""Where a chart's marks go. The template draws them, in shares of its width."""

import math
from typing import Any, NamedTuple

from pytest_abgate.scoring import scoring_of
from pytest_abgate.stats.verdict import interval
from pytest_abgate.summary import Figures, Summary


class Bar(NamedTuple):
    label: str
    low: float
    delta: float
    high: float
    text: str
    fell: bool
    """Its whole interval is below 0."""


class Differences(NamedTuple):
    bars: list[Bar]
    ticks: list[tuple[float, str]]
    zero: float
    tolerance: float


class Curves(NamedTuple):
    """Throughput against interactivity, in a box of 100 by 100 whose origin is at the bottom left."""

    unit: str
    points: dict[str, list[tuple[float, float, int]]]
    """Each role's, with their concurrency."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def _step(span: float) -> float:
    """A round one that cuts the span into about five."""
    unit = 10.0 ** math.floor(math.log10(span / 5))
    return next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 6)


def differences(summary: Summary) -> Differences | None:
    groups: list[tuple[str, Figures]] = [(each.domain, each) for each in summary.per_domain]
    groups += [("overall", summary.overall)] * (len(groups) > 1)
    ks = sorted({1, summary.k or 1}) if summary.binary else [1]
    rows = [
        (f"{name} pass^{k}" if summary.binary else name, figure.low, figure.delta, figure.high, interval(figure))
        for name, figures in groups
        for k in ks
        if (figure := figures.pass_at.get(k))
        if figure.low is not None and figure.delta is not None and figure.high is not None
    ]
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
    known: dict[str, list[Any]] = {
        role: [
            point for level in summary.throughput or () if (point := getattr(level, role)) and point["median_intvty"]
        ]
        for role in summary.arms
    }
    if not (everything := [point for points in known.values() for point in points]):
        return None
    per_gpu = all(point["tput_per_gpu"] for point in everything)
    key = "tput_per_gpu" if per_gpu else "total_token_throughput"
    (right, x_ticks), (top, y_ticks) = (
        _axis(max(point[each] for point in everything)) for each in ("median_intvty", key)
    )
    points = {
        role: [(100 * point["median_intvty"] / right, 100 * point[key] / top, point["conc"]) for point in each]
        for role, each in known.items()
    }
    return Curves("tokens a second" + " per GPU" * per_gpu, points, x_ticks, y_ticks)


def _axis(largest: float) -> tuple[float, list[tuple[float, str]]]:
    """Its end, and its ticks from 0."""
    step = _step(largest)
    count = math.ceil(largest / step)
    return step * count, [(100 * each / count, f"{each * step:,.10g}") for each in range(count + 1)]
