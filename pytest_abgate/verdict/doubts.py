"""Finds the runs that have figures but show nothing, and the baselines that it proves little to match."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_abgate.judge.turns import Signs
from pytest_abgate.records import ROLES, Cases, Episode, Manifest, PairKey, Role
from pytest_abgate.stats.scores import Comparison
from pytest_abgate.verdict.agreement import Agreement
from pytest_abgate.verdict.faults import FaultsSeen
from pytest_abgate.verdict.pairs import Pair
from pytest_abgate.verdict.scores import all_zero_gap


@dataclass(frozen=True)
class Gap:
    """A reason why a run is incomplete, although its episodes were played."""

    name: Literal[
        "failed requests",
        "no call",
        "all zero",
        "plainest case",
        "all fail",
        "all skipped",
        "all refused",
        "api not served",
        "prompts not compared",
        "no turn",
        "cross-check unfinished",
        "recording not whole",
        "no score",
        "logprobs unreadable",
    ]
    roles: Sequence[Role] = ()
    """The arms that it is about."""
    count: int = 0
    of: int = 0
    seen: str = ""
    """What was seen, such as a server's error."""
    first: PairKey | None = None


@dataclass(frozen=True)
class Doubt:
    """A reason why it proves little that the candidate matches the baseline."""

    name: Literal["faults", "damage", "zero"]
    count: int = 0
    of: int = 0
    subject: str = ""
    """The commonest fault, or the domain."""


def gaps_of(manifest: Manifest, pairs: Sequence[Pair], comparison: Comparison) -> Iterator[Gap]:
    """Find what shows that a run has measured nothing. That holds for a shard or a rerun too."""
    reference = manifest.roles[0]
    yield from broken_reference(reference, [pair.signs[reference] for pair in pairs if reference in pair.signs])
    if manifest.players == ROLES and all_zero_gap(comparison, manifest.rules.all_zero_from):
        yield Gap("all zero", manifest.roles, comparison.overall.tasks)
    plainest = manifest.rules.cases.plainest if manifest.rules.cases else None
    for pair in pairs:
        if pair.key.task == plainest and all(pair.reward(role) == 0 for role in manifest.roles):
            seen = next((each.fault.detail for each in pair.sightings["candidate"]), "")
            yield Gap("plainest case", manifest.roles, seen=seen)


def broken_reference(role: Role, signs: Sequence[Signs]) -> Iterator[Gap]:
    """Find why the baseline, or a lone candidate, gives nothing to go by."""
    errors = Counter(each.failed_request for each in signs if each.failed_request)
    if 2 * errors.total() > len(signs):
        yield Gap("failed requests", (role,), errors.total(), len(signs), errors.most_common(1)[0][0])
    unparsed = next((each.unparsed_call for each in signs if each.unparsed_call), None)
    if unparsed and not any(each.returned_a_call for each in signs):
        yield Gap("no call", (role,), seen=unparsed)


def gaps_of_cases(manifest: Manifest, cases: Cases, pairs: Sequence[Pair]) -> Iterator[Gap]:
    """Find the comparisons that a conformance run was meant to make, and did not."""
    played = [pair for pair in pairs if pair.outcome != "skipped"]
    if not played:
        yield Gap("all skipped")
    elif manifest.baseline and all(pair.reward(role) == 0 for pair in played for role in ROLES):
        yield Gap("all fail", count=len(played))
    unserved = [pair for pair in pairs if pair.no_arm_serves_it and pair.candidate]
    if unserved and not cases.apis_are_optional:
        yield Gap(
            "api not served", count=len(unserved), seen=str(unserved[0].candidate and unserved[0].candidate.cause)
        )
    due = {*cases.with_prompts} if manifest.baseline else set()
    answered = [pair for pair in played if _has_a_reply(pair.baseline) and _has_a_reply(pair.candidate)]
    blind = [
        pair for pair in answered if pair.key.task in due and not (pair.has_prompts or pair.baseline_has_no_prompt)
    ]
    if blind:
        yield Gap("prompts not compared", count=len(blind), first=blind[0].key)


def _has_a_reply(episode: Episode | None) -> bool:
    return episode is not None and episode.reward is not None and episode.agent.calls > 0


def gaps_of_the_cross_check(manifest: Manifest, agreement: Agreement) -> Iterator[Gap]:
    if agreement.rules.missing_episodes:
        yield Gap("recording not whole", count=agreement.rules.missing_episodes)
    if agreement.unreached:
        yield Gap("cross-check unfinished", count=agreement.unreached, of=agreement.counts.turns)
    elif manifest.rules.idle and not agreement.counts.turns:
        yield Gap("no turn")


def doubts_of(
    pairs: Sequence[Pair], comparison: Comparison, faults: FaultsSeen, ignored: Collection[str]
) -> Iterator[Doubt]:
    tasks = comparison.overall.tasks
    deciding = {name: each for name, each in faults.by_task["baseline"].items() if name not in ignored}
    faulty = set().union(*deciding.values())
    if 2 * len(faulty) > tasks:
        yield Doubt("faults", len(faulty), tasks, max(deciding, key=lambda name: len(deciding[name])))
    unread = {pair.key.task_key for pair in pairs if pair.damaged}
    if 2 * len(unread) > tasks:
        yield Doubt("damage", len(unread), tasks)
    for name, scores in comparison.domains.items():
        if scores.pass1.baseline == 0 and not scores.pass1.candidate:
            yield Doubt("zero", subject=name)


def points_to_the_engine(pairs: Sequence[Pair], comparison: Comparison) -> Literal["no score", "no call"] | None:
    """Name a symptom that every arm shows. A broken engine, which the arms share, would explain it."""
    signs = [each for pair in pairs for each in pair.signs.values()]
    was_silent = not any(each.returned_a_call or each.unparsed_call for each in signs)
    if was_silent and any(each.was_offered_tools for each in signs):
        return "no call"
    return "no score" if comparison.all_zero else None
