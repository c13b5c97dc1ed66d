"""The significance tests of scores, of counts of faults and of speeds, with their shares of the false alarms."""

import heapq
import math
import statistics
from collections.abc import Collection, Hashable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
_LATTICE = 1 << 16


SCORE_ALPHA = 0.033
"""The share of false alarms that the test of the overall scores may give."""
FAULT_ALPHA = 0.008
ANY = "any"

FaultCounts = Mapping[str, Mapping[Hashable, int]]
"""For each fault, the number of replies that show it, by task."""

EARLY_ALPHA = 0.005
"""The share of false alarms for `EarlyStop`."""
SPEED_ALPHA = 0.05
"""The rate of false alarms, which a leg's concurrencies share. No other test in this suite needs a part of it."""


def p_value(differences: ArrayLike) -> float:
    """The chance that random signs give a sum as low as this one, or lower.

    This is the exact sign-flip test: between identical arms, each task's difference is as likely to have the other
    sign.
    """
    values = np.asarray(differences, dtype=float)
    values = values[np.abs(values) > 1e-15]
    if not values.size:
        return 1.0
    steps = _whole_steps(np.abs(values))
    sizes, counts = np.unique(steps[steps > 0], return_counts=True)
    # The sum is at most the observed one exactly when its positive part is.
    positive = int(steps[values > 0].sum())
    chances = _convolve([_binomial(int(count), int(size)) for size, count in zip(sizes, counts, strict=True)])
    return float(np.clip(chances[: positive + 1].sum(), 0.5 ** min(values.size, 1000), 1.0))


def tarone_level(sizes: Sequence[int], alpha: float) -> float:
    """Share `alpha` among tests with so many differing tasks. A test with too few to reach its share takes none."""
    shares = 1
    while sum(0.5**size <= alpha / shares for size in sizes) > shares:
        shares += 1
    return alpha / shares


def _whole_steps(sizes: Floats) -> NDArray[np.int64]:
    """The sizes as whole numbers: in their true ratios if those are small, and rounded otherwise.

    Rounding changes the statistic a little but not the test's level, since it never looks at a sign.
    """
    budget = max(_LATTICE, 16 * sizes.size)
    ratios = sizes / sizes.max()
    scale = float(budget / ratios.sum())
    distinct = np.unique(ratios.round(12))
    if distinct.size <= 64:
        common = math.lcm(*(Fraction(float(ratio)).limit_denominator(100_000).denominator for ratio in distinct))
        scale = min(common, scale)
    return np.asarray(np.rint(ratios * scale), dtype=np.int64)


def _binomial(count: int, step: int) -> Floats:
    """The distribution of the sum of `count` values that are each 0 or `step`."""
    ways = np.concatenate(([0.0], np.cumsum(np.log(np.arange(count, 0, -1) / np.arange(1, count + 1)))))
    chances = np.zeros(count * step + 1)
    chances[::step] = np.exp(ways - count * math.log(2))
    return chances


def _convolve(parts: list[Floats]) -> Floats:
    """Return the distribution of a sum from those of its parts, joining the two shortest first."""
    heap = [(part.size, order, part) for order, part in enumerate(parts)]
    heapq.heapify(heap)
    while len(heap) > 1:
        (_, order, first), (_, _, second) = heapq.heappop(heap), heapq.heappop(heap)
        size = first.size + second.size - 1
        if first.size * second.size <= 1 << 20:
            joined = np.convolve(first, second)
        else:
            padded = 1 << size.bit_length()
            joined = np.fft.irfft(np.fft.rfft(first, padded) * np.fft.rfft(second, padded), padded)[:size]
        heapq.heappush(heap, (size, order, joined.astype(float)))
    return heap[0][2]


class Excess(NamedTuple):
    """A fault that the candidate has significantly more of, with each arm's count and the p-value."""

    fault: str
    baseline: int
    candidate: int
    p: float


def excess_faults(
    baseline: FaultCounts, candidate: FaultCounts, ignored: Collection[str] = (), alpha: float = FAULT_ALPHA
) -> list[Excess]:
    """The faults that the candidate has significantly more of, or `ANY` where only their total shows it.

    Each fault is tested alone, so that a common one cannot hide a rare one, and so is the total. `alpha` is shared by
    Tarone's rule: a test with too few differing tasks to reach its share takes none.
    """
    names = sorted({*baseline, *candidate} - set(ignored))
    groups = {name: [name] for name in names} | {ANY: names}
    tests: dict[frozenset[tuple[Hashable, int]], list[str]] = {}
    for label, members in groups.items():
        differences: dict[Hashable, int] = {}
        for sign, counts in ((1, baseline), (-1, candidate)):
            for name in members:
                for task, count in counts.get(name, {}).items():
                    differences[task] = differences.get(task, 0) + sign * count
        # Faults that always come together, such as a lost call and the empty reply that it leaves, are one test.
        tests.setdefault(_pattern(differences), []).append(label)

    level = tarone_level(list(map(len, tests)), alpha)
    found = []
    for test, labels in tests.items():
        p = p_value([difference for _, difference in test])
        if p <= level:
            for label in labels:
                found.append(Excess(label, _total(baseline, groups[label]), _total(candidate, groups[label]), p))
    return [excess for excess in found if excess.fault != ANY] or found


def _pattern(differences: Mapping[Hashable, int]) -> frozenset[tuple[Hashable, int]]:
    """Keep only the sign of each task's difference, so that one looping conversation cannot outweigh many tasks."""
    return frozenset((task, 1 if difference > 0 else -1) for task, difference in differences.items() if difference)


def _total(counts: FaultCounts, names: list[str]) -> int:
    return sum(sum(counts.get(name, {}).values()) for name in names)


class SpeedChange(NamedTuple):
    """The difference between two arms' throughputs at one concurrency."""

    share: float
    """The difference of the medians, as a share of the baseline's median."""
    p: float | None
    """The p-value of a one-sided t-test in the direction of the change, or None without repeats."""
    real: bool
    """Whether the change is beyond the tolerance, the two arms' repeats do not overlap, and chance is ruled out."""


def speed_change(baseline: Sequence[float], candidate: Sequence[float], tolerance: float, tests: int) -> SpeedChange:
    """Compare two arms' repeats. `tests` is the number of comparisons that share `SPEED_ALPHA`."""
    share = statistics.median(candidate) / statistics.median(baseline) - 1
    count = min(len(baseline), len(candidate))
    if count < 2:
        return SpeedChange(share, None, real=False)
    first, second = baseline[:count], candidate[:count]
    error = math.sqrt((statistics.variance(first) + statistics.variance(second)) / count)
    gap = abs(statistics.fmean(second) - statistics.fmean(first))
    p_without_noise = 0.0 if gap else 0.5
    p = t_tail(gap / error, 2 * count - 2) if error else p_without_noise
    apart = max(candidate) < min(baseline) or max(baseline) < min(candidate)
    return SpeedChange(share, p, real=abs(share) > tolerance and apart and p <= SPEED_ALPHA / tests)


def t_tail(t: float, freedom: int) -> float:
    """The chance of exceeding `t`, in the closed form that even degrees of freedom have."""
    squared_cosine, term, series = freedom / (freedom + t * t), 1.0, 0.0
    for step in range(freedom // 2):
        series += term
        term *= squared_cosine * (2 * step + 1) / (2 * step + 2)
    return max((1 - series * t / math.sqrt(freedom + t * t)) / 2, 0.0)
