"""Works out where a chart's marks go. The templates draw them.

A position is a number from 0 to 100, counted from the left or from below.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pytest_abgate.verdict.scores import interval
from pytest_abgate.verdict.summary import Figures, Summary

_LEAST_KL = 1e-12
"""Anything smaller is rounding in float32, and a logarithmic axis has no place for 0."""


class Point(NamedTuple):
    """One labelled point. `low` and `high` are the ends of an interval around `y`."""

    x: float
    y: float
    label: str = ""
    low: float | None = None
    high: float | None = None
    is_ringed: bool = False
    """Whether a ring is drawn around the point, which shows even where another point lies on it."""


class Series(NamedTuple):
    """Points of one colour. `line` is `solid`, `dashed` or `none`."""

    name: str
    points: Sequence[Point]
    line: str = "solid"


class Axis(NamedTuple):
    """An axis from one round value to another."""

    title: str
    start: float
    step: float
    steps: int
    is_logarithmic: bool = False
    """Whether `start` and `step` are powers of ten."""

    @classmethod
    def around(cls, title: str, values: Sequence[float]) -> "Axis":
        step = _round_step((max(values) - min(values)) or 1)
        first = math.floor(min(values) / step)
        return cls(title, first * step, step, max(math.ceil(max(values) / step) - first, 1))

    @classmethod
    def of_powers(cls, title: str, values: Sequence[float]) -> "Axis":
        first, last = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
        step = math.ceil((last - first) / 6) or 1
        return cls(title, first, step, math.ceil((last - first) / step) or 1, is_logarithmic=True)

    def at(self, value: float) -> float:
        return 100 * ((math.log10(value) if self.is_logarithmic else value) - self.start) / (self.step * self.steps)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        values = [self.start + each * self.step for each in range(self.steps + 1)]
        labels = [f"{10.0**each:g}" if self.is_logarithmic else f"{each:,.10g}" for each in values]
        return [(100 * place / self.steps, label) for place, label in enumerate(labels)]


class Plot(NamedTuple):
    """A whole chart."""

    across: Axis
    up: Axis
    series: Sequence[Series]
    band: Sequence[Point] = ()
    """The upper edge of an area that is shaded down to the axis."""
    note: str = ""


def _round_step(span: float) -> float:
    """Choose a round step that cuts the span into about five parts."""
    unit = 10.0 ** math.floor(math.log10(span / 5))
    return next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 6)


def throughput_plot(curves: Mapping[str, Sequence[Mapping[str, Any] | None]]) -> Plot | None:
    """Chart throughput against interactivity, or against concurrency if some curve lacks that."""
    known = {name: [each for each in levels if each] for name, levels in curves.items()}
    if not (everything := [each for levels in known.values() for each in levels]):
        return None
    per_gpu = all(each["tput_per_gpu"] for each in everything)
    up = "tput_per_gpu" if per_gpu else "total_token_throughput"
    unstreamed = [name for name, levels in known.items() if not all(each["median_intvty"] for each in levels)]
    across = "conc" if unstreamed else "median_intvty"
    notes = ["Each point is the median of the repeats at one concurrency."]
    if unstreamed:
        notes.append(
            f"Tokens a second per user are unknown for {' and '.join(unstreamed)}, whose replies came at once."
        )
    if missing := [name for name, levels in known.items() if not levels]:
        notes.append(f"Nothing was measured on {' and '.join(missing)}.")

    def point(level: Mapping[str, Any]) -> Point:
        return Point(level[across], level[up], "" if unstreamed else f"conc. {level['conc']}")

    return Plot(
        Axis.around(
            "concurrency" if unstreamed else "tokens a second per user", [0, 4, *(each[across] for each in everything)]
        ),
        Axis.around(
            "tokens a second per GPU" if per_gpu else "tokens a second", [0, *(each[up] for each in everything)]
        ),
        [Series(name, list(map(point, levels))) for name, levels in known.items()],
        note=" ".join(notes),
    )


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
    if not rows or summary.scoring in ("recorded", "shadow", "exact", "speed", "requests"):
        return None
    least = min(-2 * summary.tolerance, -0.02, *(row[1] for row in rows))
    most = max(0.02, *(row[3] for row in rows))
    step = _round_step(most - least)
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


def divergence(summary: Summary) -> Plot | None:
    """Chart each domain's divergence along its replies, over the band of the noise. It is None without logprobs."""
    domains = summary.logprobs.domains if summary.logprobs else {}
    stretches = [stretch for domain in domains.values() for stretch in domain.by_position]
    if summary.logprobs is None or not stretches:
        return None
    series = [
        Series(name, [Point(each.position, max(each.kl or 0, _LEAST_KL)) for each in domain.by_position])
        for name, domain in domains.items()
    ]
    across = Axis.around("position in the reply, in tokens", [0, *(each.position for each in stretches)])
    ends = (across.start, across.start + across.step * across.steps)
    series.append(Series("limit", [Point(end, summary.logprobs.limit) for end in ends], "dashed"))
    noise: dict[float, float] = {}
    for each in stretches:
        if each.noise is not None:
            noise[each.position] = max(noise.get(each.position, _LEAST_KL), each.noise)
    band = [Point(*each) for each in sorted(noise.items())]
    note = "The shaded band is the noise: how far the baseline differs from itself."
    heights = [point.y for one in series for point in one.points] + [point.y / 10 for point in band]
    return Plot(across, Axis.of_powers("KL, in nats a token", heights), series, band, note)
