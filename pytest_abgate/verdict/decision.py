"""The one verdict. It weighs whatever evidence a run has, and gives `parity` only where some of that shows it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_abgate.judge.catalogue import catalogue_of
from pytest_abgate.judge.contract import CONNECTION_ERROR
from pytest_abgate.records import ROLES, Manifest
from pytest_abgate.stats.scores import Comparison, Domains, score
from pytest_abgate.stats.significance import Excess, excess_faults
from pytest_abgate.verdict import doubts
from pytest_abgate.verdict.agreement import Agreement
from pytest_abgate.verdict.doubts import Doubt, Gap
from pytest_abgate.verdict.faults import Answers, FaultsSeen, faults_seen
from pytest_abgate.verdict.known import KnownEntries, accepts_a_count
from pytest_abgate.verdict.ledger import Ledger
from pytest_abgate.verdict.logprobs import EngineCheck
from pytest_abgate.verdict.pairs import REFUSED, Pair
from pytest_abgate.verdict.scores import State, Verdict, decide_by_scores

Scoring = Literal["paired", "cross-checked", "recorded", "shadow", "exact", "speed", "logprobs", "requests", "floor"]
"""Which evidence a run has, as summary.json names it."""


def scoring_of(manifest: Manifest) -> Scoring:
    rules = manifest.rules
    if rules.requests:
        return "requests"
    if rules.idle:
        return "shadow" if manifest.players else "recorded"
    if rules.cross_check:
        return "cross-checked"
    if rules.speed:
        return "speed"
    if rules.logprobs:
        return "logprobs"
    if rules.cases and (manifest.baseline or rules.strict):
        return "exact"
    return "paired" if manifest.baseline else "floor"


@dataclass(frozen=True)
class Decision:
    """A run's verdict, with all that it rests on. What a run has no evidence of is None or empty."""

    manifest: Manifest
    pairs: Sequence[Pair]
    comparison: Comparison
    faults: FaultsSeen
    is_unfinished: bool
    """Whether episodes or replayed requests are missing."""
    gaps: Sequence[Gap]
    doubts: Sequence[Doubt]
    scores: Verdict | None
    """The test of two arms' scores and faults."""
    excess: Sequence[Excess]
    """The faults that the candidate has significantly more of."""
    baseline_excess: Sequence[Excess]
    ledger: Ledger | None
    agreement: Agreement | None
    candidate_scores: Mapping[str, float | None]
    """The figure of each domain that `min_score` is a floor under."""
    engine_check: EngineCheck | None = None

    @property
    def scoring(self) -> Scoring:
        return scoring_of(self.manifest)

    @property
    def under_floor(self) -> dict[str, float]:
        floors = self.manifest.rules.floors
        known = {name: each for name, each in self.candidate_scores.items() if each is not None}
        return {name: each for name, each in known.items() if name in floors and each < floors[name]}

    @property
    def slower(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.cause] if self.manifest.rules.speed else []

    @property
    def is_worse(self) -> bool:
        """Whether the candidate is shown to be worse than the baseline, or to have a defect."""
        by_scores = self.scores is not None and bool(self.scores.falls)
        by_logprobs = self.engines_differ and bool(self.engine_check and self.engine_check.rules.against_reference)
        return by_scores or by_logprobs or bool(self.excess or self.slower or (self.ledger and self.ledger.regressions))

    @property
    def engines_differ(self) -> bool:
        """Whether the logprobs are over their limit in some domain. That does not say which engine is right."""
        return bool(self.engine_check and self.engine_check.in_state("over"))

    @property
    def state(self) -> State:
        if self.is_unfinished or self.gaps or (self.scores and self.scores.state == "incomplete"):
            return "incomplete"
        if self.is_worse or self.under_floor:
            return "regression"
        if self.engines_differ or (self.ledger and self.ledger.changes):
            return "changed"
        return "parity" if self._shows_parity and not self.doubts else "inconclusive"

    @property
    def _shows_parity(self) -> bool:
        if self.engine_check:
            return all(each.state == "under" for each in self.engine_check.summary.domains.values())
        if self.scoring == "requests":
            return self.agreement is not None and not self.agreement.rules.engines_differ
        if self.scoring in ("exact", "recorded"):
            return True  # Every test or turn was compared, and nothing in the ledger counts against the candidate.
        if self.manifest.baseline is None:
            return bool(self.manifest.rules.floors.keys() & self.candidate_scores.keys())
        by_scores = self.scores is not None and self.scores.state == "parity"
        return by_scores or bool(self.agreement and self.agreement.shows_parity)


def decide(
    manifest: Manifest,
    pairs: Sequence[Pair],
    rewards: Domains,
    answers: Answers,
    *,
    is_unfinished: bool,
    stopped_after: int | None = None,
    engine_check: EngineCheck | None = None,
) -> Decision:
    """Decide a run's verdict. `stopped_after` is the number of tasks that an early stop needed."""
    rules, scoring = manifest.rules, scoring_of(manifest)
    comparison, faults = _comparison(manifest, rewards), faults_seen(pairs, answers, rules.known_faults)
    agreement = Agreement(manifest, pairs) if rules.cross_check else None
    ledger = Ledger(manifest, pairs) if agreement or scoring in ("exact", "requests") else None
    ignored = set(_ignored_faults(manifest, pairs, faults, agreement, len(answers)))
    counted = [{name: each for name, each in faults.by_task[role].items() if name not in ignored} for role in ROLES]
    has_two_scores = scoring in ("paired", "cross-checked")
    if ledger and not has_two_scores:
        # The ledger has every fault but this one, which fails no test because the request is sent again.
        counted = [{name: each[name] for name in each.keys() & {CONNECTION_ERROR.name}} for each in counted]
    excess = excess_faults(counted[0], counted[1]) if has_two_scores or ledger or engine_check else []
    scores = decide_by_scores(comparison, rules.tolerance, faults=excess, stopped_after=stopped_after)
    candidate_scores = _candidate_scores(manifest, pairs, comparison)
    gaps = list(doubts.gaps_of(manifest, pairs, comparison))
    if not is_unfinished and not gaps and manifest.judged and not manifest.shard:
        gaps += _gaps_of_a_whole_run(manifest, pairs, agreement, candidate_scores)
    if engine_check and engine_check.unreadable:
        gaps.append(Gap("logprobs unreadable", count=len(engine_check.unreadable), first=engine_check.unreadable[0]))
    is_doubted = has_two_scores or scoring == "shadow"
    return Decision(
        manifest,
        pairs,
        comparison,
        faults,
        is_unfinished,
        gaps,
        doubts=list(doubts.doubts_of(pairs, comparison, faults, ignored)) if is_doubted else [],
        scores=scores if has_two_scores else None,
        excess=excess,
        baseline_excess=excess_faults(counted[1], counted[0]) if has_two_scores else [],
        ledger=ledger,
        agreement=agreement,
        candidate_scores=candidate_scores,
        engine_check=engine_check,
    )


def _comparison(manifest: Manifest, rewards: Domains) -> Comparison:
    rules = manifest.rules
    if rules.speed or rules.logprobs or rules.requests:
        return score({}, rules.trials)
    comparison = score(rewards, rules.trials, pooled=rules.pools_domains)
    return comparison.only_for(manifest.players[0]) if len(manifest.players) == 1 else comparison


def _candidate_scores(manifest: Manifest, pairs: Sequence[Pair], comparison: Comparison) -> dict[str, float | None]:
    if manifest.rules.speed and pairs:
        return {pairs[0].key.domain: max(filter(None, (pair.reward("candidate") for pair in pairs)), default=None)}
    return {name: scores.pass1.candidate for name, scores in comparison.domains.items()}


def _gaps_of_a_whole_run(
    manifest: Manifest, pairs: Sequence[Pair], agreement: Agreement | None, scores: Mapping[str, float | None]
) -> Iterator[Gap]:
    if manifest.rules.requests and all(pair.status in (None, REFUSED) for pair in pairs):
        yield Gap("all refused", manifest.roles, seen=next((pair.refusal for pair in pairs if pair.refusal), ""))
    if agreement:
        yield from doubts.gaps_of_the_cross_check(manifest, agreement)
    elif manifest.rules.cases and scoring_of(manifest) == "exact":
        yield from doubts.gaps_of_cases(manifest, manifest.rules.cases, pairs)
    elif manifest.baseline is None:
        yield from (Gap("no score", seen=name) for name, each in scores.items() if each is None)


def _ignored_faults(
    manifest: Manifest, pairs: Sequence[Pair], faults: FaultsSeen, agreement: Agreement | None, replayed: int
) -> Iterator[str]:
    """Yield the faults whose counts decide nothing."""
    yield from catalogue_of(manifest.rules).findings
    yield from manifest.rules.known_faults
    entries = KnownEntries(manifest).entries
    played = sum(pair.candidate.turns for pair in pairs if pair.candidate)
    turns = agreement.counts.turns if agreement and not played else replayed + played
    yield from (
        name for name, seen in faults.totals("candidate").items() if accepts_a_count(entries, name, seen, turns)
    )
    if agreement and not agreement.counts.unchecked:
        # The cross-check judges these exactly, so what the wire makes of an accepted difference is accepted too.
        accepted = [(pair, each) for pair in pairs for each in pair.differences if each.status == "known"]
        failing = {each.difference.fault for pair in pairs for each in pair.differences if each.status == "new"}
        for pair, seen in accepted:
            turns_seen = seen.difference.turns if seen.played_by == "candidate" else ()
            names = {each.fault.name for each in pair.sightings["candidate"] if each.turn in turns_seen}
            yield from (names | {seen.difference.fault}) - failing - {CONNECTION_ERROR.name}
