"""pass^k of both arms over the same tasks, with the interval of their difference."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from pytest_abgate.records import Record
from pytest_abgate.stats.signflip import Floats

Z = NormalDist().inv_cdf(0.975)


class TaskRewards(NamedTuple):
    """Each arm's rewards on one task, one for each trial."""

    baseline: Sequence[float]
    candidate: Sequence[float]


Domains = Mapping[str, Sequence[TaskRewards]]


class Figure(Record):
    """A score on both arms, their difference and its 95% interval. All are None if no task has enough trials."""

    baseline: float | None = None
    candidate: float | None = None
    delta: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Column:
    """Both arms' pass^k for each task, with the tasks' weights.

    The weights make the overall figure the plain mean of the domains, and a weight of 0 leaves a task out.
    """

    baseline: Floats
    candidate: Floats
    weights: Floats

    @property
    def weighted_differences(self) -> Floats:
        return (self.candidate - self.baseline) * self.weights


def pass_k(rewards: Sequence[float], k: int) -> float:
    """The chance that k of these trials all pass. For k = 1 it is the mean, of any rewards."""
    if k == 1:
        return math.fsum(rewards) / len(rewards)
    return math.comb(sum(reward == 1 for reward in rewards), k) / math.comb(len(rewards), k)


def column(domains: Domains, k: int) -> Column:
    """Compute pass^k for each task. A task with fewer than k trials gets no weight."""
    rows: list[tuple[float, float, float]] = []
    counted = 0
    for tasks in domains.values():
        enough = [min(len(task.baseline), len(task.candidate)) >= k for task in tasks]
        size = sum(enough)
        counted += size > 0
        rows += [
            (pass_k(task.baseline, k), pass_k(task.candidate, k), 1 / size) if usable else (0.0, 0.0, 0.0)
            for task, usable in zip(tasks, enough, strict=True)
        ]
    baseline, candidate, weights = np.array(rows, dtype=float).reshape(-1, 3).T
    return Column(baseline, candidate, weights / max(counted, 1))


def figure(values: Column, span: float = 1.0) -> Figure:
    """The means, and a 95% interval of their difference. `span` is the largest difference that a task can have.

    The interval is Wald's after adding one task that each arm wins outright. For pass or fail in one domain that is
    Bonett and Price's interval for paired proportions. The two extra tasks keep it open when the arms always agree.
    """
    if not values.weights.any():
        return Figure()
    delta = float(values.weighted_differences.sum())
    extra = float(values.weights @ values.weights)
    differences = np.append(values.candidate - values.baseline, (-span, span))
    weights = np.append(values.weights, (extra, extra)) / (1 + 2 * extra)
    centre = float(weights @ differences)
    margin = Z * float(np.linalg.norm(weights * (differences - centre)))
    return Figure(
        baseline=_tidy(values.baseline @ values.weights),
        candidate=_tidy(values.candidate @ values.weights),
        delta=_tidy(delta),
        low=_tidy(max(min(centre - margin, delta), -span)),
        high=_tidy(min(max(centre + margin, delta), span)),
    )


def _tidy(value: float | Floats) -> float:
    """Round away floating-point error, so that a drop of exactly the tolerance is not over it."""
    return round(float(value), 12) + 0.0
