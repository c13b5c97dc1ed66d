"""How likely a leg of a given size is to see a drop in its scores. Faults, which often show sooner, are left aside."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

import numpy as np

from pytest_abgate.stats.scores import TaskRewards, pass_k
from pytest_abgate.stats.significance import SCORE_ALPHA

WANTED = 0.8
"""A drop counts as detectable when it is seen on this share of nights."""
_NIGHTS = 600
_MOST_TRIALS = 16


@dataclass(frozen=True)
class Difficulty:
    """How hard a benchmark's tasks are, and how alike their trials are.

    The defaults are the means of 11 four-trial submissions to the τ²-bench leaderboard, over its three domains.
    """

    mean: float = 0.80
    kinship: float = 0.35
    """The correlation between two trials of one task on different arms: how much tasks differ in difficulty."""
    copies: float = 0.0
    """The share of tasks whose trials on one arm are copies of each other."""
    pooled: bool = False
    """Whether every task weighs the same. Otherwise every domain does."""

    @classmethod
    def of(cls, tasks: Sequence[TaskRewards]) -> "Difficulty | None":
        """Estimate the difficulty from a run's rewards, or return None if they are too few or too even to tell."""
        means = np.array([[pass_k(side, 1) for side in task] for task in tasks]).reshape(-1, 2)
        binary = all(reward in (0, 1) for task in tasks for side in task for reward in side)
        if not binary or len(means) < 10 or not all(0 < mean < 1 for mean in means.mean(axis=0)):
            return None
        mean = means.mean(axis=0)
        spread = mean * (1 - mean)
        kinship = float(np.clip((means.prod(axis=1).mean() - mean.prod()) / np.sqrt(spread.prod()), 0.01, 0.99))
        twice = [pass_k(task.baseline, 2) for task in tasks if len(task.baseline) > 1]
        within = (fmean(twice) - mean[0] ** 2) / spread[0] if twice else kinship
        return cls(float(mean[0]), kinship, float(np.clip((within - kinship) / (1 - kinship), 0, 1)))


def power(sizes: Sequence[int], trials: int, drop: float, tolerance: float, difficulty: Difficulty) -> float:
    """The share of simulated nights with a regression, when each task's chance falls alike by `drop` in all.

    `sizes` are the domains' task counts. The sign-flip test is taken as normal, which at these sizes it nearly is.
    """
    draws, shape = np.random.default_rng(0), (_NIGHTS, sum(sizes))
    weights = np.repeat([1 / size / len(sizes) for size in sizes], sizes)
    if difficulty.pooled:
        weights = np.full(sum(sizes), 1 / sum(sizes))
    total = 1 / difficulty.kinship - 1
    chances = draws.beta(difficulty.mean * total, (1 - difficulty.mean) * total, shape)
    copied = draws.random(shape) < difficulty.copies
    baseline, candidate = (
        np.where(copied, trials * draws.binomial(1, each), draws.binomial(trials, each))
        for each in (chances, chances * max(1 - drop / difficulty.mean, 0))
    )
    fall_1 = (baseline - candidate) / trials * weights
    fall_k = ((baseline == trials).astype(float) - (candidate == trials)) * weights
    joined = fall_1 + fall_k
    beyond_chance = joined.sum(axis=1) > NormalDist().inv_cdf(1 - SCORE_ALPHA) * np.linalg.norm(joined, axis=1)
    enough_tasks = 0.5 ** np.count_nonzero(joined, axis=1) <= SCORE_ALPHA
    matters = np.maximum(fall_1.sum(axis=1), fall_k.sum(axis=1)) > tolerance
    return float((beyond_chance & enough_tasks & matters).mean())


def detectable_drop(sizes: Sequence[int], trials: int, tolerance: float, difficulty: Difficulty) -> float | None:
    """Find the smallest drop that a leg of this size detects, or return None if it detects none."""
    drops = (step / 200 for step in range(1, int(difficulty.mean * 200) + 1))
    return next((drop for drop in drops if power(sizes, trials, drop, tolerance, difficulty) >= WANTED), None)


def size_for(
    drop: float, available: Sequence[int], trials: int, tolerance: float, difficulty: Difficulty
) -> tuple[int, int] | None:
    """The smallest cap on tasks, and number of trials, that detects the drop. Trials grow only once tasks run out."""
    most = max(available)
    step = max(5, most // 40)
    designs = [(min(cap, most), trials) for cap in range(step, most + step, step)]
    designs += [(most, count) for count in range(trials + 1, _MOST_TRIALS + 1)]
    for cap, count in designs:
        if power([min(size, cap) for size in available], count, drop, tolerance, difficulty) >= WANTED:
            return cap, count
    return None
