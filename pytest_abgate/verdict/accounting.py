"""What an arm's results took: tokens, time and dollars, and for a router what it did."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pytest_abgate.errors import counted
from pytest_abgate.judge.turns import known_sum
from pytest_abgate.records import ArmRecord, Blame, ModelCounts, Role, Routing, Usage
from pytest_abgate.tap.providers import cost, list_price
from pytest_abgate.verdict import summary as s
from pytest_abgate.verdict.run_records import RunRecords

_WHY_DROPPED: dict[Blame | None, str] = {
    "outage": "the arm was unavailable",
    "user": "the user simulator failed",
    "judge": "the judge failed",
    "harness": "the harness failed",
    "deadline": "its domain ran out of time",
    "load": "it gave no valid measurement",
    "damage": "its files were missing or damaged",
    "arm": "the run had measured nothing",
    "skipped": "it had been skipped",
    None: "it was played again",
}


def billed_usage(records: RunRecords, role: Role) -> list[tuple[str, Usage]]:
    """The tokens that each of an arm's models was paid for. The list is empty where they are unknown."""
    arm = records.manifest.arm(role)
    answers = summed([episode.agent for episode in records.episodes.values() if episode.arm == role])
    if not arm.routes:
        return [(arm.model or "", answers)]
    routing = records.routing(role)
    # The router counts a reply without usage as 0.
    if routing is None or answers.prompt is None:
        return []
    return [*_usages(routing.models), *_usages(routing.classifiers)]


def account(records: RunRecords, role: Role) -> dict[str, Any]:
    """Compute the spending fields of an arm's summary, over the pairs that both arms have finished."""
    manifest = records.manifest
    played = [each for each in records.episodes.values() if each.arm == role]
    episodes = [each for each in played if all(records.is_settled(arm, each.key) for arm in manifest.players)]
    arm, routing = manifest.arm(role), records.routing(role)
    answers = summed([episode.agent for episode in episodes])
    billed = billed_usage(records, role) if arm.routes else [(arm.model or "", answers)]
    classifier = Usage(prompt=0, completion=0)
    router = None
    if arm.routes and routing:
        classifier = summed([classifier, *(usage for _, usage in _usages(routing.classifiers))])
        router = _router(routing)
    elif arm.routes:
        classifier, router = Usage(), s.RouterSummary()
    # A router's counts cover every episode, and cannot be divided.
    if arm.routes and router and len(episodes) < len(played):
        classifier, billed, router = Usage(), [], router.model_copy(update={"tokens": None})
    solved = sum(episode.reward is not None and episode.reward >= 1 for episode in episodes)
    return {
        "tokens": tokens(answers, classifier) if episodes else s.Tokens(),
        "latency": _latency([seconds for episode in episodes for seconds in episode.latencies]),
        "episode_latency": _latency([each.seconds for each in episodes if each.seconds and each.reward is not None]),
        "cost": _cost(arm, records.own_prices.get(role, manifest.rules.prices), billed, solved),
        "router": router,
    }


def dropped_attempts(records: RunRecords, role: Role) -> dict[str, int] | None:
    """Count by cause the attempts that another attempt replaced, or return None if that is unknown."""
    if role not in records.dropped:
        return None
    causes = [_WHY_DROPPED[each.blame] for each in records.dropped[role]]
    causes += ["the case was flaky" for each in records.episodes.values() if each.arm == role and each.flaky]
    return dict(Counter(causes).most_common())


def summed(usages: Sequence[Usage]) -> Usage:
    """Add up usages. The tokens are unknown if any usage's are, or if there is no usage at all."""
    if not usages:
        return Usage()
    prompt, completion = known_sum([each.prompt for each in usages]), known_sum([each.completion for each in usages])
    return Usage(calls=sum(each.calls for each in usages), prompt=prompt, completion=completion)


def tokens(answers: Usage, classifier: Usage) -> s.Tokens:
    apart = known_sum([classifier.prompt, classifier.completion])
    total = known_sum([answers.prompt, answers.completion, apart])
    return s.Tokens(prompt=answers.prompt, completion=answers.completion, classifier=apart, total=total)


def _usages(models: Mapping[str, ModelCounts]) -> list[tuple[str, Usage]]:
    return [
        (name, Usage(calls=each.calls, prompt=each.prompt, completion=each.completion) if each.prompt else Usage())
        for name, each in models.items()
        if each.calls
    ]


def _latency(seconds: Sequence[float]) -> s.Latency:
    if not seconds:
        return s.Latency()
    median, p95 = np.percentile(seconds, (50, 95)).round(4).tolist()
    return s.Latency(median=median, p95=p95)


def _cost(
    arm: ArmRecord, given: Mapping[str, tuple[float, float]], billed: Sequence[tuple[str, Usage]], solved: int
) -> s.Cost:
    costs = [cost(usage, given.get(name) or (list_price(name) if arm.hosted else None)) for name, usage in billed]
    if not costs or None in costs:
        return s.Cost(solved=solved)
    total = sum(filter(None, costs))
    sources = sorted({"given" if name in given else "list" for name, _ in billed})
    return s.Cost(
        total=total, per_solved=total / solved if solved else None, solved=solved, prices=" and ".join(sources)
    )


def _router(routing: Routing) -> s.RouterSummary:
    failed_calls = sum(each.errors for each in (*routing.models.values(), *routing.classifiers.values()))
    return s.RouterSummary(
        models={name: each.calls for name, each in routing.models.items()},
        overhead_ms=round(routing.overhead_seconds * 1000 / routing.requests, 2) if routing.requests else None,
        classifier_calls=sum(each.calls + each.errors for each in routing.classifiers.values()),
        errors=max(failed_calls, routing.failed_attempts or 0),
        retried=routing.retried,
        fallbacks=routing.fallbacks,
        fail_opens=routing.fail_opens,
        tokens=sum(each.prompt + each.completion for each in routing.models.values()),
    )


def router_findings(arm: s.ArmSummary) -> Iterator[str]:
    """Report a router's retries and fallbacks, and any disagreement between its token count and ours."""
    if (router := arm.router) is None:
        return
    met = [
        (router.retried, "call", "succeeded on a retry"),
        (router.fallbacks, "failed call", "fell back to another model"),
        (router.fail_opens, "classifier verdict", "could not be used, so it failed open"),
    ]
    if events := [f"{counted(count, noun)} {what}" for count, noun, what in met if count]:
        yield f"in {arm.name}'s router, {'; '.join(events)}"
    ours = known_sum([arm.tokens.prompt, arm.tokens.completion])
    if None not in (ours, router.tokens) and ours != router.tokens:
        yield (
            f"{arm.name}'s totals disagree: the replies hold {ours:,} tokens, and the proxy counted {router.tokens:,}. "
            "The proxy also counts other clients, probes and attempts that were played again, and a kill loses counts"
        )
