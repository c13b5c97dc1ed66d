"""The verdict's causes and findings in words: each defect, fault and reason for a loss once, with a pair to rerun."""

import statistics
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from pytest_abgate.errors import counted
from pytest_abgate.judge.contrast import PROMPT_DRIFT
from pytest_abgate.judge.triggers import STREAMED
from pytest_abgate.records import Cases, Manifest, PairKey, Replayed
from pytest_abgate.report.advice import Advice
from pytest_abgate.stats.significance import ANY
from pytest_abgate.verdict import pairs as p
from pytest_abgate.verdict.agreement import Agreement
from pytest_abgate.verdict.decision import Decision
from pytest_abgate.verdict.faults import FaultsSeen
from pytest_abgate.verdict.ledger import DefectGroup, Ledger
from pytest_abgate.verdict.pairs import Pair, Status

ENGINE_MAY_BE_BROKEN = "the engine may be broken"
_SHOWN = 5
_NO_CAUSE = {
    p.CHOSE_DIFFERENTLY: "; no fault was seen",
    p.INPUTS_DIFFERED: "; no cause can be told",
    p.SAMPLED_DIFFERENTLY: "; the frontends are not at fault",
}
_LEADS_OF_TURNS: dict[Status, str] = {
    "known": "known: ",
    "shared": "both frontends have ",
    "mended": "only the baseline has ",
    "finding": "",
}
_LEADS_OF_CASES: dict[Status, str] = {"shared": "both fail: ", "mended": "only the baseline fails: ", "finding": ""}


class CauseLine(NamedTuple):
    """One defect, fault or reason for a loss."""

    name: str
    sentence: str
    pair: PairKey


def _kind_of(defect: DefectGroup) -> str:
    is_of_streams = all(STREAMED in each.trigger for each in defect.instances)
    return f"{defect.kind}{', when streamed' if is_of_streams else ''}"


def extent(defect: DefectGroup) -> str:
    """A defect's kind, and how often it shows."""
    kind = f"{_kind_of(defect)}, in " if defect.kind else ""
    turns = (
        f"{counted(defect.turns, 'turn')} of " if defect.instances[0].played_by and not defect.is_of_requests else ""
    )
    often = ", which is far more often than its known entry has it" if defect.is_too_frequent else ""
    return f"{kind}{turns}{counted(len(defect.tests), 'test')}{often}"


def described(defect: DefectGroup) -> str:
    first = defect.instances[0]
    where = f"smallest at {first.key}"
    if defect.is_of_requests:
        where = f"first at {first.key}"
    elif first.played_by:
        where = f"first at {first.key}, turn {first.turns[0]} of the {first.played_by}'s episode"
    return f"{defect.fault}: {extent(defect)}; {where}"


def causes(decision: Decision, advice: Advice) -> list[CauseLine]:
    """One line for each defect that fails the run, and then the causes seen on the wire that no defect explains."""
    seen = list(loss_causes(decision.pairs, advice)) if decision.scores else []
    named = {ANY, *(each.name for each in seen)}
    seen += [fault_example(decision.faults, each.fault, advice) for each in decision.excess if each.fault not in named]
    if decision.ledger is None:
        return seen
    failing, unexplained = _failing(decision.ledger), {line.name: line for line in seen}
    defects_of_a_fault, lines = Counter(group.fault for group in failing), []
    for group in failing[:_SHOWN] if decision.agreement else failing:
        is_proven = group.status != "changed"
        if (
            is_proven
            and group.fault in unexplained
            and defects_of_a_fault[group.fault] == 1
            and not group.is_too_frequent
        ):
            line = unexplained.pop(group.fault)
            turns = f"{group.turns:,} of the {decision.ledger.turns:,} turns that the cross-check read"
            lines.append(line._replace(sentence=f"{line.sentence}; proven: {_kind_of(group)}, in {turns}"))
            continue
        detail = f" ({group.instances[0].detail})" if decision.agreement or not is_proven else ""
        lead, check = "" if is_proven else "changed: ", advice.on_a_proof(group.fault, group.kind) or "its log"
        lines.append(CauseLine(group.fault, f"{lead}{described(group)}{detail}; check {check}", group.tests[0]))
    return [*lines, *unexplained.values()]


def _failing(ledger: Ledger) -> list[DefectGroup]:
    return [*ledger.regressions, *ledger.changes]


def loss_causes(pairs: Sequence[Pair], advice: Advice) -> Iterator[CauseLine]:
    """Yield each cause of a loss, the commonest first."""
    lost = [(pair, pair.cause) for pair in pairs if pair.cause]
    for name, count in Counter(cause.name for _, cause in lost).most_common():
        pair, cause = next(each for each in lost if each[1].name == name)
        where = f"first at {pair.key}" + (f", turn {cause.turn}" if cause.turn else "")
        check = advice(name, cause.kind)
        remedy = f"; check {check}" if check else _NO_CAUSE.get(name, "")
        models = Counter(each.served_by for each, its in lost if its.name == name and each.served_by)
        served = "".join(f", {times} served by {model}" for model, times in models.most_common())
        yield CauseLine(name, f"{name}: {count} of {len(lost)} lost pairs{served}; {where}{remedy}", pair.key)


def fault_example(faults: FaultsSeen, name: str, advice: Callable[[str], str | None]) -> CauseLine:
    """Say where the candidate first showed a fault, and what to check."""
    key, turn, detail, mode = faults.first[name]
    how = f", replayed ({mode})" if mode else ""
    return CauseLine(name, f"{name}: first at {key}, turn {turn}{how} ({detail}); check {advice(name)}", key)


def findings(decision: Decision, explained: Collection[str], advice: Advice) -> Iterator[str]:
    """Yield what is worth a look, but decides nothing. The faults that are `explained` stand among the causes."""
    manifest, ledger = decision.manifest, decision.ledger
    if decision.scores:
        yield from decision.scores.findings
        yield from fault_findings(decision.faults, explained, advice)
        for each in decision.baseline_excess:
            name = "faults" if each.fault == ANY else each.fault
            counts = f"{each.candidate}, against {each.baseline} on the candidate"
            yield f"the baseline has significantly more {name}: {counts}"
        if decision.comparison.all_zero and not decision.gaps:
            yield "both arms scored 0 throughout, so the scores show nothing"
    elif decision.engine_check or (ledger and not manifest.rules.cases):
        yield from fault_findings(decision.faults, explained, advice)
    if ledger and decision.agreement:
        yield from _of_the_cross_check(ledger, decision.agreement)
    elif ledger and manifest.rules.cases:
        yield from _of_known_entries(decision.pairs, manifest.rules.cases)
        for status, lead in _LEADS_OF_CASES.items():
            groups = [each for each in ledger.with_status(status) if each not in ledger.regressions]
            yield from (f"{lead}{described(each)}" for each in (groups[:_SHOWN] if status == "finding" else groups))
    if manifest.rules.cases:
        yield from _of_flaky_tests(decision.pairs, manifest)
    yield from _of_skipped_tests(decision.pairs, manifest)


def fault_findings(
    faults: FaultsSeen, explained: Collection[str], advice: Callable[[str], str | None]
) -> Iterator[str]:
    """Describe the faults that the candidate has more of, apart from those that are already `explained`."""
    baseline, drift = faults.totals("baseline"), _drift(faults.prompt_gaps)
    for name, count in faults.totals("candidate").items():
        if count > baseline.get(name, 0) and name not in explained:
            yield drift if name == "prompt_drift" and drift else fault_example(faults, name, advice).sentence
    if strays := faults.strays:
        yield (
            f"replayed, the candidate's calls differ from the recorded ones {strays.candidate} times, and the "
            f"control's {strays.control}; first at {strays.first.key}, turn {strays.first.turn}; no fault was seen"
        )


def _drift(gaps: Sequence[tuple[Replayed, int]]) -> str | None:
    """Say which part of the prompt differs, from how the gap changes along a conversation."""
    drifting = [gap for _, gap in gaps if gap]
    if not drifting:
        return None
    counted = (
        f"prompt_drift: {len(drifting)} of {len(gaps)} replayed requests have other prompt tokens on the candidate"
    )
    plain = [(answer, gap) for answer, gap in gaps if answer.mode != "reasoning"]
    # A domain has one system text and one set of tools, so only history can make its gap vary.
    per_domain = Counter(domain for domain, _ in {(answer.domain, gap) for answer, gap in plain})
    if any(count > 1 for count in per_domain.values()):
        where = f"the gap grows with the history, to {max(drifting, key=abs):+}, so earlier turns or calls are"
    elif any(gap for _, gap in plain):
        where = f"the gap is constant, about {statistics.median_low(drifting):+}, so the system text or the tools are"
    else:
        where = "only those with earlier reasoning do, so that is"
    return f"{counted}; {where} rendered differently; check {PROMPT_DRIFT.advice}"


def _of_the_cross_check(ledger: Ledger, agreement: Agreement) -> Iterator[str]:
    more = len(_failing(ledger)[_SHOWN:])
    for status, lead in _LEADS_OF_TURNS.items():
        groups = [each for each in ledger.with_status(status) if each not in ledger.regressions]
        yield from (f"{lead}{described(group)} ({group.instances[0].detail})" for group in groups[:_SHOWN])
        more += len(groups[_SHOWN:])
    if more:
        yield f"the cross-check found {more} more kinds of difference, which failures.md lists"
    for reason, turns in agreement.unchecked.most_common(_SHOWN):
        yield f"the cross-check left {counted(turns, 'turn')} unchecked: {reason}"


def _of_known_entries(pairs: Sequence[Pair], cases: Cases) -> Iterator[str]:
    """Report the known failures that pass now, or that match no test."""
    passed = {pair.key.task for pair in pairs if pair.reward("candidate") == 1 and not pair.cause}
    # An entry that names no case may be meant for the cross-check, which reads the same file.
    for known in dict.fromkeys(each for each in cases.known if each.pattern):
        passing = [case for case in known.cases if case in passed]
        if not known.cases:
            yield f'the known failure "{known.pattern}" matches no test. Correct it, or remove it'
        elif len(passing) == len(known.cases):
            yield f'mended: the known failure "{known.pattern}" passes now. Remove it'
        elif passing:
            yield f'mended in part: of the known failure "{known.pattern}", these pass: {", ".join(passing)}'


def _of_flaky_tests(pairs: Sequence[Pair], manifest: Manifest) -> Iterator[str]:
    for role in manifest.roles:
        episodes = [each for pair in pairs if (each := pair.episode(role))]
        if flaky := [(each.key, each.flaky) for each in episodes if each.flaky]:
            key, fault = flaky[0]
            yield (
                f"flaky: {manifest.arm(role).name} failed {counted(len(flaky), 'test')} once and then passed; "
                f"first at {key}, with {fault.name}: {fault.detail}"
            )


def _of_skipped_tests(pairs: Sequence[Pair], manifest: Manifest) -> Iterator[str]:
    skipped: dict[str, list[Pair]] = {}
    for pair in (each for each in pairs if each.outcome == "skipped"):
        skipped.setdefault(why_skipped(pair, manifest), []).append(pair)
    for reason, group in skipped.items():
        yield f"skipped: {counted(len(group), 'test')}, since {reason}; first at {group[0].key}"


def why_skipped(pair: Pair, manifest: Manifest) -> str:
    reasons = {role: each.cause for role in manifest.roles if (each := pair.episode(role)) and each.blame == "skipped"}
    role, reason = list(reasons.items())[-1]
    return str(reason) if len(reasons) == len(manifest.roles) else f"on {manifest.arm(role).name}, {reason}"
