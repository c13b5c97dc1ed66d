"""Adds several nights up. The task stays the unit, so each night only adds trials to it."""

from collections.abc import Iterable, Mapping

from pytest_abgate.stats.figures import TaskRewards
from pytest_abgate.stats.scores import Comparison, score
from pytest_abgate.stats.verdict import ALPHA

Night = Mapping[tuple[str, str], TaskRewards]
"""Both arms' rewards, by domain and task."""


def pooled(nights: Iterable[Night], *, pools_domains: bool = False) -> Comparison:
    domains: dict[str, dict[str, TaskRewards]] = {}
    for night in nights:
        for (domain, task), rewards in night.items():
            earlier = domains.setdefault(domain, {}).get(task, TaskRewards((), ()))
            domains[domain][task] = TaskRewards(*((*old, *new) for old, new in zip(earlier, rewards, strict=True)))
    return score({name: list(tasks.values()) for name, tasks in domains.items()}, 1, pooled=pools_domains)


def shows_a_drop(comparison: Comparison, tolerance: float) -> bool:
    return -(comparison.overall.pass1.delta or 0) > tolerance and comparison.p <= ALPHA
