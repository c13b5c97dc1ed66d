"""The five states, and the verdict that scores and counts of faults give. `pytest_abgate.compare` is here.

Identical arms are called a regression on at most 5% of runs: 3.7% for scores, 0.8% for counts of faults, and 0.5%
for an early stop.
"""

import contextlib
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pytest_abgate.errors import InputError, counted
from pytest_abgate.records import DEFAULT_TOLERANCE, Record
from pytest_abgate.stats.scores import ALL_ZERO_FROM, Comparison, Figure, TaskRewards, Z, score
from pytest_abgate.stats.significance import ANY, SCORE_ALPHA, Excess, tarone_level

_DOMAIN_ALPHA = 0.004
"""The share of false alarms for the tests of single domains, together."""
_DOUBT_ALPHA = 0.05
"""A domain whose drop is this unlikely keeps the overall figure from showing parity."""
BARE_RULE_DROP = 0.02
State = Literal["regression", "changed", "parity", "inconclusive", "incomplete"]
RED = ("regression", "changed")
"""The states that are an xfail, and that fail a gate."""


Rewards = Mapping[Any, Mapping[Any, Sequence[float | None]]]


class Verdict(Record):
    """The decision on a comparison, with its reasons and the figures that it rests on."""

    state: State
    reasons: tuple[str, ...]
    findings: tuple[str, ...]
    """Things that are worth a look, but decide nothing."""
    bare_rule: bool | None
    """Whether pass^k simply fell by over 0.02, with no test."""
    falls: tuple[str, ...] = ()
    """Those of the reasons that show the candidate to be worse."""
    comparison: Comparison


def decide_by_scores(
    comparison: Comparison,
    tolerance: float,
    *,
    faults: Sequence[Excess] = (),
    gaps: Sequence[str] = (),
    stopped_after: int | None = None,
) -> Verdict:
    """Decide the verdict on a comparison.

    `gaps` are the reasons why the run is incomplete. `stopped_after` is the number of tasks that an early stop needed.
    """
    deciding = _deciding(comparison)
    falls = [
        f"{label} fell by {points(-each.delta)} points (95% interval {interval(each)}), {chance(comparison.p)}"
        for label, each in deciding.items()
        if each.delta is not None and -each.delta > tolerance and comparison.p <= SCORE_ALPHA
    ]
    if not falls:
        falls += _domain_falls(comparison, tolerance, _DOMAIN_ALPHA)
    if stopped_after is not None:
        falls.append(f"stopped early: the candidate's loss was beyond chance after {stopped_after} tasks")
    falls += map(describe_excess, faults)

    at_zero = [name for name, each in comparison.domains.items() if each.pass1.baseline == each.pass1.candidate == 0]
    doubts = list(map(domain_at_zero, at_zero))
    state: State
    if gaps or not deciding:
        state = "incomplete"
        reasons = [*(gaps or ["no pair was scored"]), *(f"regression in the partial figures: {fall}" for fall in falls)]
    elif falls:
        state, reasons = "regression", [*falls, *doubts]
    elif doubts:
        state, reasons = "inconclusive", [*doubts, observed(comparison)]
    elif suspects := _domain_falls(comparison, tolerance, _DOUBT_ALPHA):
        unproven = "among so many domains that may be chance, but it rules parity out"
        state, reasons = "inconclusive", [*suspects, unproven, observed(comparison)]
    else:
        state, reasons = _without_regression(comparison, deciding, tolerance)
    last = comparison.passk(comparison.overall).delta if comparison.binary else comparison.overall.pass1.delta
    return Verdict(
        state=state,
        reasons=tuple(reasons),
        findings=(*_domain_drops(comparison), *_baseline_behind(comparison)),
        bare_rule=None if last is None else -last > BARE_RULE_DROP,
        falls=tuple(falls),
        comparison=comparison,
    )


def _domain_falls(comparison: Comparison, tolerance: float, alpha: float) -> list[str]:
    """Find the domains that fell beyond the tolerance and beyond chance, whatever the others gained."""
    domains = comparison.domains if len(comparison.domains) > 1 else {}
    level = tarone_level([scores.wins + scores.losses for scores in domains.values()], alpha)
    return [
        f"{name} fell by {points(-each.pass1.delta)} points in {comparison.label(1)} "
        f"(95% interval {interval(each.pass1)}), {chance(comparison.domain_p[name])}"
        for name, each in domains.items()
        if each.pass1.delta is not None and -each.pass1.delta > tolerance and comparison.domain_p[name] <= level
    ]


def conversations_for(tolerance: float) -> int | None:
    """How many conversations without a difference rule out, at 95%, that more than `tolerance` of them have one."""
    if tolerance <= 0:
        return None
    return math.ceil(math.log(0.05) / math.log(1 - tolerance)) if tolerance < 1 else 1


def all_zero_gap(comparison: Comparison, from_tasks: int | None) -> list[str]:
    """Return a reason to call the run incomplete if both arms scored only 0, on at least `from_tasks` tasks."""
    tasks = comparison.overall.tasks
    if from_tasks is not None and comparison.all_zero and tasks >= from_tasks:
        return [f"both arms scored 0 on all {tasks} tasks, so the set-up is likely broken"]
    return []


def describe_excess(excess: Excess) -> str:
    name = "faults of all kinds" if excess.fault == ANY else excess.fault
    return f"{name}: {excess.candidate} on the candidate, {excess.baseline} on the baseline, {chance(excess.p)}"


def _deciding(comparison: Comparison) -> dict[str, Figure]:
    """Return the overall pass^1 and pass^k, by their labels. These are the figures that can decide a regression."""
    figures = comparison.overall.pass_at
    return {comparison.label(k): figures[k] for k in (1, max(figures)) if figures[k].delta is not None}


def _without_regression(
    comparison: Comparison, figures: dict[str, Figure], tolerance: float
) -> tuple[State, list[str]]:
    """Choose between parity and inconclusive, by whether the intervals rule out a drop beyond the tolerance."""
    worst = min(figures.values(), key=lambda each: each.low or 0.0)
    low, high, delta = worst.low or 0.0, worst.high or 0.0, worst.delta or 0.0
    if -low <= tolerance:
        intervals = "; ".join(f"{name} {interval(each)}" for name, each in figures.items())
        return "parity", [f"a drop of more than {points(tolerance)} points is ruled out ({intervals})"]
    # The first reason is about pass^1, so pass^k is named only where it alone stands in the way.
    label, shown = next((name, each) for name, each in figures.items() if -(each.low or 0.0) > tolerance)
    if (shown.low or 0.0) <= -1 and comparison.binary:
        bound = "there are too few tasks to tell"
    else:
        bound = f"a drop in {label} of more than {points(-(shown.low or 0.0))} points is ruled out"
    reasons = [observed(comparison), f"no regression found; {bound}"]
    tasks = comparison.overall.tasks
    if tolerance > 0:
        # The interval narrows with the root of the size, except for its padding, which narrows with the size itself.
        differing = comparison.overall.wins + comparison.overall.losses > 0
        spread = (tasks + 2) * (max(delta - low, high - delta) / tolerance) ** 2 if differing else 0.0
        needed = max(math.ceil(spread), math.ceil(Z * math.sqrt(2) / tolerance) - 2, tasks + 1)
        reasons.append(f"equal arms would show parity within {points(tolerance)} points at about {needed:,} tasks")
    return "inconclusive", reasons


def observed(comparison: Comparison) -> str:
    """State the difference that was seen, whether or not chance explains it."""
    overall = comparison.overall.pass1
    return (
        f"{comparison.label(1)} changed by {(overall.delta or 0) * 100:+.1f} points (95% interval {interval(overall)})"
    )


def domain_at_zero(domain: str) -> str:
    return f"the baseline is doubtful: both arms scored 0 throughout {domain}"


def _baseline_behind(comparison: Comparison) -> list[str]:
    overall = comparison.overall.pass1
    if overall.low is None or overall.low <= 0:
        return []
    return [f"the baseline is significantly worse than the candidate, so check it: {observed(comparison)}"]


def _domain_drops(comparison: Comparison) -> list[str]:
    return [
        f"{domain} alone shows a drop: {comparison.label(1)} {interval(scores.pass1)}"
        for domain, scores in comparison.domains.items()
        if len(comparison.domains) > 1 and scores.pass1.high is not None and scores.pass1.high < 0
    ]


def points(share: float) -> str:
    """Write a share as percentage points."""
    return f"{share * 100:.1f}"


def interval(figure: Figure) -> str:
    if figure.low is None or figure.high is None:
        return "unknown"
    return f"{figure.low * 100:+.1f} to {figure.high * 100:+.1f}"


def chance(p: float) -> str:
    return "p < 0.0001" if p < 0.0001 else f"p = {p:.2g}"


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
        gaps.append(f"rewards are missing for {counted(missing, 'task')}")
    return decide_by_scores(comparison, tolerance, gaps=[*gaps, *all_zero_gap(comparison, ALL_ZERO_FROM)])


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
