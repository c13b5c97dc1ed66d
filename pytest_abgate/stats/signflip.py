"""The exact sign-flip test: between identical arms, each task's difference is as likely to have the other sign."""

import heapq
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
_LATTICE = 1 << 16


def p_value(differences: ArrayLike) -> float:
    """The chance that random signs give a sum as low as this one, or lower."""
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
