"""The four states, and the reasons for them.

Identical arms are called a regression on at most 5% of runs: 3.5% here, 1% in `faults` and 0.5% in `early`.
"""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal

from pytest_abgate.errors import InputError
from pytest_abgate.records import Record
from pytest_abgate.stats.faults import ANY, Excess
from pytest_abgate.stats.figures import Figure, TaskRewards
from pytest_abgate.stats.scores import Comparison, score

ALPHA = 0.035
BARE_RULE_DROP = 0.02
State = Literal["regression", "parity", "inconclusive", "incomplete"]
Rewards = Mapping[str, Mapping[Any, Sequence[float | None]]]


class Verdict(Record):
    state: State
    reasons: tuple[str, ...]
    findings: tuple[str, ...]
    """Worth a look, but they decide nothing."""
    bare_rule: bool | None
    """Whether pass^k simply fell by over 0.02, with no test."""
    comparison: Comparison


def decide(
    comparison: Comparison,
    tolerance: float,
    *,
    faults: Sequence[Excess] = (),
    gaps: Sequence[str] = (),
    stopped_after: int | None = None,
) -> Verdict:
    """`gaps` are the reasons why the run is incomplete, and `stopped_after` the tasks that an early stop needed."""
    deciding = _deciding(comparison)
    falls = [
        f"{label} fell by {points(-each.delta)} points (95% interval {interval(each)}), {chance(comparison.p)}"
        for label, each in deciding.items()
        if each.delta is not None and -each.delta > tolerance and comparison.p <= ALPHA
    ]
    if stopped_after is not None:
        falls.append(f"stopped early: the candidate's loss was beyond chance after {stopped_after} tasks")
    falls += map(describe_excess, faults)

    state: State
    if gaps or not deciding:
        state = "incomplete"
        reasons = [*(gaps or ["no pair was scored"]), *(f"regression in the partial figures: {fall}" for fall in falls)]
    elif falls:
        state, reasons = "regression", falls
    else:
        state, reasons = _without_regression(comparison, deciding, tolerance)
    last = comparison.passk(comparison.overall).delta if comparison.binary else comparison.overall.pass1.delta
    return Verdict(
        state=state,
        reasons=tuple(reasons),
        findings=tuple(_domain_drops(comparison)),
        bare_rule=None if last is None else -last > BARE_RULE_DROP,
        comparison=comparison,
    )


def describe_excess(excess: Excess) -> str:
    name = "faults of all kinds" if excess.fault == ANY else excess.fault
    return f"{name}: {excess.candidate} on the candidate, {excess.baseline} on the baseline, {chance(excess.p)}"


def _deciding(comparison: Comparison) -> dict[str, Figure]:
    figures = comparison.overall.pass_at
    return {comparison.label(k): figures[k] for k in (1, max(figures)) if figures[k].delta is not None}


def _without_regression(
    comparison: Comparison, figures: dict[str, Figure], tolerance: float
) -> tuple[State, list[str]]:
    label, worst = min(figures.items(), key=lambda item: item[1].low or 0.0)
    low, high, delta = worst.low or 0.0, worst.high or 0.0, worst.delta or 0.0
    if -low <= tolerance:
        return "parity", [f"a drop of more than {points(tolerance)} points is ruled out ({label} {interval(worst)})"]
    reasons = [f"no regression found; a drop in {label} of more than {points(-low)} points is ruled out"]
    tasks = comparison.overall.tasks
    if tolerance > 0:
        ratio = min(delta - low, high - delta) / tolerance
        # With no task differing, the interval's width is all padding, which shrinks with n and not with its root.
        agreed = comparison.overall.wins + comparison.overall.losses == 0
        needed = max(math.ceil((tasks + 2) * (ratio if agreed else ratio**2)), tasks + 1)
        reasons.append(f"equal arms would show parity within {points(tolerance)} points at about {needed:,} tasks")
    return "inconclusive", reasons


def _domain_drops(comparison: Comparison) -> list[str]:
    return [
        f"{domain} alone shows a drop: {comparison.label(1)} {interval(scores.pass1)}"
        for domain, scores in comparison.domains.items()
        if len(comparison.domains) > 1 and scores.pass1.high is not None and scores.pass1.high < 0
    ]


def points(share: float) -> str:
    return f"{share * 100:.1f}"


def interval(figure: Figure) -> str:
    if figure.low is None or figure.high is None:
        return "unknown"
    return f"{figure.low * 100:+.1f} to {figure.high * 100:+.1f}"


def chance(p: float) -> str:
    return "p < 0.0001" if p < 0.0001 else f"p = {p:.2g}"


def compare(baseline: Rewards, candidate: Rewards, tolerance: float = 0.02) -> Verdict:
    """The verdict on two `{domain: {task: [rewards]}}`.

    Trial counts may differ. A reward of None, or a task without any, is missing data and makes the verdict
    `incomplete`. Different domains or tasks raise `InputError`, which is a `ValueError`.
    """
    if not 0 <= tolerance <= 1:
        raise InputError(f"tolerance is {tolerance}. Give a share between 0 and 1, such as 0.02.")
    require_same("domains", baseline, candidate)
    domains: dict[str, list[TaskRewards]] = {}
    missing = 0
    for domain, tasks in baseline.items():
        require_same(f"{domain} tasks", tasks, candidate[domain])
        domains[domain] = []
        for task in tasks:
            given = (tasks[task], candidate[domain][task])
            sides = [_known(rewards, f"{domain} task {task}") for rewards in given]
            missing += not all(sides) or any(len(a) < len(b) for a, b in zip(sides, given, strict=True))
            if all(sides):
                domains[domain].append(TaskRewards(*sides))
    k = max((min(map(len, task)) for tasks_ in domains.values() for task in tasks_), default=1)
    return decide(score(domains, k), tolerance, gaps=[f"rewards are missing for {missing} task(s)"] if missing else [])


def _known(rewards: Sequence[float | None], place: str) -> list[float]:
    try:
        known = [reward for reward in rewards if reward is not None]
        if all(isinstance(reward, Real) and math.isfinite(reward) for reward in known):
            return [float(reward) for reward in known]
    except TypeError:
        pass
    raise InputError(f"{place}: expected a list of finite numbers, got {rewards!r}.")


def require_same(what: str, baseline: Mapping[Any, object], candidate: Mapping[Any, object]) -> None:
    only = [
        f"only the {side} has {', '.join(map(str, extra[:5]))}" + (f" and {len(extra) - 5} more" if extra[5:] else "")
        for side, ours, theirs in (("baseline", baseline, candidate), ("candidate", candidate, baseline))
        if (extra := [key for key in ours if key not in theirs])
    ]
    if only:
        raise InputError(f"the two sides have different {what}: {'; '.join(only)}. Compare runs of the same tasks.")
