"""Whether one arm's throughput is below the other's by more than noise."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

ALPHA = 0.05
"""The rate of false alarms, which a leg's concurrencies share. No other test in this suite needs a part of it."""


class Change(NamedTuple):
    """The difference between two arms' throughputs at one concurrency."""

    share: float
    """The difference of the medians, as a share of the baseline's median."""
    p: float | None
    """The p-value of a one-sided t-test in the direction of the change, or None without repeats."""
    real: bool
    """Whether the change is beyond the tolerance, the two arms' repeats do not overlap, and chance is ruled out."""


def change(baseline: Sequence[float], candidate: Sequence[float], tolerance: float, tests: int) -> Change:
    """Compare two arms' repeats. `tests` is the number of comparisons that share `ALPHA`."""
    share = statistics.median(candidate) / statistics.median(baseline) - 1
    count = min(len(baseline), len(candidate))
    if count < 2:
        return Change(share, None, real=False)
    first, second = baseline[:count], candidate[:count]
    error = math.sqrt((statistics.variance(first) + statistics.variance(second)) / count)
    gap = abs(statistics.fmean(second) - statistics.fmean(first))
    p_without_noise = 0.0 if gap else 0.5
    p = t_tail(gap / error, 2 * count - 2) if error else p_without_noise
    apart = max(candidate) < min(baseline) or max(baseline) < min(candidate)
    return Change(share, p, real=abs(share) > tolerance and apart and p <= ALPHA / tests)


def t_tail(t: float, freedom: int) -> float:
    """The chance of exceeding `t`, in the closed form that even degrees of freedom have."""
    squared_cosine, term, series = freedom / (freedom + t * t), 1.0, 0.0
    for step in range(freedom // 2):
        series += term
        term *= squared_cosine * (2 * step + 1) / (2 * step + 2)
    return max((1 - series * t / math.sqrt(freedom + t * t)) / 2, 0.0)
