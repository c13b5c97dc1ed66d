"""Whether one arm's throughput is below the other's by more than noise."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

ALPHA = 0.05
"""Throughput is the only route to a regression in its suite. A leg's concurrencies share this."""


class Change(NamedTuple):
    share: float
    """Of the baseline's median."""
    p: float | None
    """Of a one-sided t-test in its direction. None without repeats."""
    real: bool
    """It is beyond the tolerance, the repeats of the two arms do not overlap, and chance is ruled out."""


def change(baseline: Sequence[float], candidate: Sequence[float], tolerance: float, tests: int) -> Change:
    share, count = statistics.median(candidate) / statistics.median(baseline) - 1, min(len(baseline), len(candidate))
    if count < 2:
        return Change(share, None, real=False)
    first, second = baseline[:count], candidate[:count]
    error = math.sqrt((statistics.variance(first) + statistics.variance(second)) / count)
    gap = abs(statistics.fmean(second) - statistics.fmean(first))
    p = t_tail(gap / error, 2 * count - 2) if error else 0.0 if gap else 0.5
    apart = max(candidate) < min(baseline) or max(baseline) < min(candidate)
    return Change(share, p, real=abs(share) > tolerance and apart and p <= ALPHA / tests)


def t_tail(t: float, freedom: int) -> float:
    """The chance of exceeding `t`, in the closed form that even degrees of freedom have."""
    squared_cosine, term, series = freedom / (freedom + t * t), 1.0, 0.0
    for step in range(freedom // 2):
        series += term
        term *= squared_cosine * (2 * step + 1) / (2 * step + 2)
    return max((1 - series * t / math.sqrt(freedom + t * t)) / 2, 0.0)
