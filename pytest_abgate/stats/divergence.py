"""How far two engines' distributions lie apart, and whether an engine draws its tokens as it was asked to."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from pytest_abgate.records import Asked
from pytest_abgate.stats.scores import Z
from pytest_abgate.stats.significance import Floats

Standing = Literal["over", "under", "unclear"]
"""Whether a divergence is shown to be over its limit, or under it, or neither."""

TIMES_THE_NOISE = 3
FEWEST_REQUESTS = 3
_RESAMPLES = 2000
_LARGEST_LOG_RATIO = 30.0
"""Engines write a probability of 0 as a logprob of -9999, and no float holds the exponential of such a difference."""
_SAMPLER_Z = 3.0
"""Three settings are tested, in both directions, so this gives false alarms on 0.8% of runs."""
_LEAST_VARIANCE = 2.0
"""The sampler's test needs about 25 tokens at which the model had a real choice."""


def k3(sampled: Sequence[float], scored: Sequence[float]) -> Floats:
    """Each token's estimate of the KL divergence, from its logprob where it was sampled and where it was scored."""
    log_ratios = np.minimum(np.subtract(scored, sampled), _LARGEST_LOG_RATIO)
    return np.asarray(np.expm1(log_ratios) - log_ratios, dtype=float)


class Estimate(NamedTuple):
    """A mean over tokens, with its 95% interval. That is None if there are too few requests."""

    mean: float
    interval: tuple[float, float] | None
    without_the_worst: float
    """The mean without the request that adds most to it."""


def estimate(requests: Sequence[Floats]) -> Estimate:
    """Average the tokens of these requests. The interval resamples whole requests, as tokens are not independent."""
    sums, sizes = np.array([each.sum() for each in requests]), np.array([each.size for each in requests])
    mean, count = float(sums.sum() / sizes.sum()), len(requests)
    if count < FEWEST_REQUESTS:
        return Estimate(mean, None, mean)
    # The seed is fixed, so that a run's verdict is the same whenever it is reported.
    drawn = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    tail = _widened_tail(count)
    low, high = np.quantile(sums[drawn].sum(axis=1) / sizes[drawn].sum(axis=1), (tail, 1 - tail))
    without_the_worst = float(((sums.sum() - sums) / (sizes.sum() - sizes)).min())
    return Estimate(mean, (min(float(low), mean), max(float(high), mean)), without_the_worst)


def _widened_tail(count: int) -> float:
    """Plain percentiles of a few requests are too narrow, so they are widened as far as Student's t would be."""
    freedom = count - 1
    t = Z + (Z**3 + Z) / (4 * freedom) + (5 * Z**5 + 16 * Z**3 + 3 * Z) / (96 * freedom**2)
    return NormalDist().cdf(-t * math.sqrt(count / freedom))


def limit_of(noise: float, max_kl: float) -> float:
    return max(max_kl, TIMES_THE_NOISE * noise)


def standing(divergence: Estimate, noise: Estimate, max_kl: float) -> Standing:
    """Hold a divergence against its limit. Only a pass has to be shown by the whole interval."""
    if divergence.interval is None or noise.interval is None:
        return "unclear"
    limit = limit_of(noise.mean, max_kl)
    # One wild token can lift the mean over the limit, but not the low end of the interval.
    if divergence.mean > limit and divergence.interval[0] > limit / 2:
        return "over"
    # One wild token of the baseline's can raise the noise many times over, and must not earn the candidate a pass.
    return "under" if divergence.interval[1] <= limit_of(noise.without_the_worst, max_kl) else "unclear"


class Rank(NamedTuple):
    """Where a token stands in the distribution that was asked for, and how much that varies by chance."""

    shift: float
    """It is 0 on average, below 0 for a likely token, and above 0 for an unlikely one."""
    variance: float


def rank_of(token: int, likeliest: Sequence[tuple[int, float]], asked: Asked) -> Rank:
    """Rank a token by the chance of drawing a likelier one, with half its own chance added.

    `likeliest` has the scorer's likeliest ids and their logprobs, in order. All other tokens count as one. A request
    with another temperature has a `top_k` within that list, so that its whole distribution is known.
    """
    chances = np.exp(np.array([logprob for _, logprob in likeliest]) / asked.temperature)
    if asked.top_k:
        chances, rest = chances[: asked.top_k], 0.0
    else:
        chances = chances[chances.cumsum() - chances < asked.top_p]
        rest = max(asked.top_p - float(chances.sum()), 0.0)
    ids = [each for each, _ in likeliest[: chances.size]]
    chances = np.append(chances, rest) / (chances.sum() + rest)
    place = ids.index(token) if token in ids else len(ids)
    return Rank(float(chances[:place].sum() + chances[place] / 2) - 0.5, float(1 - (chances**3).sum()) / 12)


class SamplerTest(NamedTuple):
    """The test of one setting. `z` is None if the model had too few real choices to tell."""

    z: float | None
    fails: bool


def sampler_test(ranks: Sequence[Rank], divergence: float) -> SamplerTest:
    """Test whether the ranks are those of tokens that were drawn as asked."""
    variance = math.fsum(each.variance for each in ranks)
    if variance < _LEAST_VARIANCE:
        return SamplerTest(None, fails=False)
    z = math.fsum(each.shift for each in ranks) / math.sqrt(variance)
    # The engines' logits differ by `divergence` as well. That can move z this far, and is no fault of the sampler.
    allowance = math.sqrt(2 * len(ranks) * divergence)
    return SamplerTest(z, fails=abs(z) > _SAMPLER_Z + allowance)
