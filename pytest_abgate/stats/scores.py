"""pass^k of both arms over the same tasks, with the interval of their difference, for one night or for several."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from pytest_abgate.records import Record, Role
from pytest_abgate.stats.significance import EARLY_ALPHA, SCORE_ALPHA, Floats, p_value

ALL_ZERO_FROM = 10
"""The number of tasks from which rewards of 0 throughout, on both arms, mean a broken set-up."""
Z = NormalDist().inv_cdf(0.975)
_STAKES = (0.5, 0.99)
_FULL_LOSS = 0.5
"""A drop of this much wins a bet in full, so a baseline that passes every other trial does not slow the test."""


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


def _column(domains: Domains, k: int) -> Column:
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


def _figure(values: Column, span: float = 1.0) -> Figure:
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


class Scores(Record):
    """Both arms' figures over the tasks of one domain, or of all domains."""

    pass_at: dict[int, Figure]
    """The figures from pass^1 to pass^k. Rewards other than 0 and 1 have only the first, which is their mean."""
    tasks: int
    baseline_episodes: int
    candidate_episodes: int
    wins: int
    losses: int
    """`wins` and `losses` count the tasks on which the candidate's mean reward is higher, and lower."""

    @property
    def pass1(self) -> Figure:
        return self.pass_at[1]


class Comparison(Record):
    """Two arms' scores in each domain and overall, with the result of the paired test."""

    k: int
    binary: bool
    domains: dict[str, Scores]
    overall: Scores
    """The figures that decide."""
    mean_of_domains: Scores | None = None
    """The figures in which every domain weighs the same, where `overall` weighs every task the same."""
    p: float
    """The p-value of the one-sided sign-flip test on the sum of pass^1 and pass^k."""
    domain_p: dict[str, float] = {}
    """The same test in each domain alone, if there are several."""
    all_zero: bool

    def passk(self, scores: Scores) -> Figure:
        return scores.pass_at.get(self.k, Figure())

    def label(self, k: int) -> str:
        return f"pass^{k}" if self.binary else "mean reward"

    def only_for(self, role: Role) -> "Comparison":
        """Keep only one arm's side of each figure, in the comparison of a lone arm with itself."""

        def own(scores: Scores) -> Scores:
            pass_at = {k: Figure(**{role: getattr(each, role)}) for k, each in scores.pass_at.items()}
            return scores.model_copy(update={"pass_at": pass_at})

        domains = {name: own(scores) for name, scores in self.domains.items()}
        other_mean = self.mean_of_domains and own(self.mean_of_domains)
        return self.model_copy(update={"domains": domains, "overall": own(self.overall), "mean_of_domains": other_mean})


def score(domains: Domains, k: int, *, pooled: bool = False) -> Comparison:
    """Compute all the figures of a comparison from both arms' rewards. If `pooled`, every task weighs the same."""
    deciding = {"all": [task for tasks in domains.values() for task in tasks]} if pooled else domains
    rewards = {reward for tasks in domains.values() for task in tasks for side in task for reward in side}
    binary = rewards <= {0.0, 1.0}
    top = k if binary else 1
    span = max(rewards | {1.0}) - min(rewards | {0.0})
    return Comparison(
        k=k,
        binary=binary,
        domains={name: _scores({name: tasks}, top, span) for name, tasks in domains.items()},
        overall=_scores(deciding, top, span),
        mean_of_domains=_scores(domains, top, span) if pooled else None,
        p=_paired_test(deciding, top),
        domain_p={name: _paired_test({name: tasks}, top) for name, tasks in domains.items() if len(domains) > 1},
        all_zero=rewards == {0.0},
    )


def _paired_test(domains: Domains, k: int) -> float:
    """Return the p-value of a drop.

    It uses equally many trials of each arm, since only then is a task's difference as likely to have either sign.
    """
    even = {
        name: [TaskRewards(*(side[: min(map(len, task))] for side in task)) for task in tasks]
        for name, tasks in domains.items()
    }
    first = _column(even, 1)
    last = _column(even, k) if k > 1 else first
    # With the weights of pass^1, so that a domain's only task with k trials cannot outweigh all the others.
    return p_value(first.weighted_differences + (last.candidate - last.baseline) * first.weights)


def _scores(domains: Domains, k: int, span: float) -> Scores:
    tasks = [task for each in domains.values() for task in each]
    means = [(pass_k(task.baseline, 1), pass_k(task.candidate, 1)) for task in tasks]
    differing = [candidate > baseline for baseline, candidate in means if not math.isclose(baseline, candidate)]
    return Scores(
        pass_at={each: _figure(_column(domains, each), span) for each in range(1, k + 1)},
        tasks=len(tasks),
        baseline_episodes=sum(len(task.baseline) for task in tasks),
        candidate_episodes=sum(len(task.candidate) for task in tasks),
        wins=sum(differing),
        losses=len(differing) - sum(differing),
    )


Night = Mapping[tuple[str, str], TaskRewards]
"""Both arms' rewards, by domain and task."""


def pooled(nights: Iterable[Night], *, pools_domains: bool = False) -> Comparison:
    """Add several nights up. The task stays the unit, so each night only adds trials to it."""
    domains: dict[str, dict[str, TaskRewards]] = {}
    for night in nights:
        for (domain, task), rewards in night.items():
            earlier = domains.setdefault(domain, {}).get(task, TaskRewards((), ()))
            domains[domain][task] = TaskRewards(*((*old, *new) for old, new in zip(earlier, rewards, strict=True)))
    return score({name: list(tasks.values()) for name, tasks in domains.items()}, 1, pooled=pools_domains)


def shows_a_drop(comparison: Comparison, tolerance: float) -> bool:
    return -(comparison.overall.pass1.delta or 0) > tolerance and comparison.p <= SCORE_ALPHA


class EarlyStop:
    """A sequential test that bets, task after task, that the candidate loses by more than the tolerance.

    It stays valid however often it is looked at. Between identical arms no bet can expect to gain, so by Ville's
    inequality the mean wealth ever reaches 1 / EARLY_ALPHA on at most that share of runs.
    """

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._wealth = [1.0] * len(_STAKES)

    def add(self, task: TaskRewards) -> bool:
        """Count one more task, and say whether to stop."""
        drop = pass_k(task.baseline, 1) - pass_k(task.candidate, 1)
        gain = (max(-_FULL_LOSS, min(_FULL_LOSS, drop)) - self._tolerance) / (_FULL_LOSS + self._tolerance)
        self._wealth = [wealth * (1 + stake * gain) for wealth, stake in zip(self._wealth, _STAKES, strict=True)]
        return math.fsum(self._wealth) / len(_STAKES) >= 1 / EARLY_ALPHA
