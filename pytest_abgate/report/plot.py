"""Lays out a chart of points on two axes. The template draws it, in a box of 100 by 100 with its origin below left."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Point(NamedTuple):
    """One labelled point. `low` and `high` are the ends of an interval around `y`."""

    x: float
    y: float
    label: str = ""
    low: float | None = None
    high: float | None = None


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

    @classmethod
    def around(cls, title: str, values: Sequence[float]) -> "Axis":
        step = round_step((max(values) - min(values)) or 1)
        first = math.floor(min(values) / step)
        return cls(title, first * step, step, max(math.ceil(max(values) / step) - first, 1))

    def at(self, value: float) -> float:
        return 100 * (value - self.start) / (self.step * self.steps)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(100 * each / self.steps, f"{self.start + each * self.step:,.10g}") for each in range(self.steps + 1)]


class Plot(NamedTuple):
    """A whole chart."""

    across: Axis
    up: Axis
    series: Sequence[Series]


def round_step(span: float) -> float:
    """Choose a round step that cuts the span into about five parts."""
    unit = 10.0 ** math.floor(math.log10(span / 5))
    return next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= 6)


def throughput_plot(curves: Mapping[str, Sequence[Mapping[str, Any] | None]]) -> Plot | None:
    """Chart throughput against interactivity, from each curve's figures at each concurrency."""
    known = {name: [each for each in levels if each and each["median_intvty"]] for name, levels in curves.items()}
    if not (everything := [each for levels in known.values() for each in levels]):
        return None
    per_gpu = all(each["tput_per_gpu"] for each in everything)
    key = "tput_per_gpu" if per_gpu else "total_token_throughput"
    return Plot(
        Axis.around("tokens a second per user", [0, *(each["median_intvty"] for each in everything)]),
        Axis.around(
            "tokens a second per GPU" if per_gpu else "tokens a second", [0, *(each[key] for each in everything)]
        ),
        [
            Series(name, [Point(each["median_intvty"], each[key], str(each["conc"])) for each in levels])
            for name, levels in known.items()
            if levels
        ],
    )
