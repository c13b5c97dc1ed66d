"""The verdict on bare rewards, as `pytest_abgate.comparison`."""

import contextlib
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.records import DEFAULT_TOLERANCE
from pytest_abgate.stats.figures import TaskRewards
from pytest_abgate.stats.scores import score
from pytest_abgate.stats.verdict import ALL_ZERO_FROM, Verdict, all_zero_gap, decide

Rewards = Mapping[Any, Mapping[Any, Sequence[float | None]]]


def compare(baseline: Rewards, candidate: Rewards, tolerance: float = DEFAULT_TOLERANCE) -> Verdict:
    """The verdict on two `{domain: {task: [rewards]}}`.

    Trial counts may differ, and k is their median. A reward of None, or a task or domain without any, is missing data
    and makes the verdict `incomplete`. Different domains or tasks raise `InputError`, which is a `ValueError`.
    """
    if not 0 <= tolerance <= 1:
        raise InputError(f"tolerance is {tolerance}. Give a share between 0 and 1, such as 0.02.")
    for side in (baseline, candidate):
        if not isinstance(side, Mapping) or not all(isinstance(tasks, Mapping) for tasks in side.values()):
            raise InputError("each side has to be {domain: {task: [rewards]}}.")
    require_same("domains", baseline, candidate)
    domains: dict[str, list[TaskRewards]] = {}
    missing = 0
    for domain, tasks in baseline.items():
        require_same(f"{domain} tasks", tasks, candidate[domain])
        domains[str(domain)] = []
        for task in tasks:
            given = (tasks[task], candidate[domain][task])
            sides = [_known(rewards, f"{domain} task {task}") for rewards in given]
            if not all(sides) or any(len(known) < len(listed) for known, listed in zip(sides, given, strict=True)):
                missing += 1
            if all(sides):
                domains[str(domain)].append(TaskRewards(*sides))
    k = statistics.median_high([min(map(len, task)) for each in domains.values() for task in each] or [1])
    comparison = score(domains, k)
    gaps = [f"{domain} has no tasks" for domain, tasks in baseline.items() if not tasks]
    if missing:
        gaps.append(f"rewards are missing for {missing} task(s)")
    return decide(comparison, tolerance, gaps=[*gaps, *all_zero_gap(comparison, ALL_ZERO_FROM)])


def _known(rewards: Sequence[float | None], place: str) -> list[float]:
    with contextlib.suppress(TypeError):
        known = [reward for reward in rewards if reward is not None]
        if all(map(math.isfinite, known)):
            return list(map(float, known))
    raise InputError(f"{place}: expected a list of finite numbers, got {rewards!r}.")


def require_same(what: str, baseline: Mapping[Any, object], candidate: Mapping[Any, object]) -> None:
    """Raise `InputError` unless both sides have the same keys. `what` names the keys in the message."""
    only = []
    for side, ours, theirs in (("baseline", baseline, candidate), ("candidate", candidate, baseline)):
        if extra := [key for key in ours if key not in theirs]:
            more = f" and {len(extra) - 5} more" if len(extra) > 5 else ""
            only.append(f"only the {side} has {', '.join(map(str, extra[:5]))}{more}")
    if only:
        raise InputError(f"the two sides have different {what}: {'; '.join(only)}. Compare runs of the same tasks.")
