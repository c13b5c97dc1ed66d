"""Puts a run's verdict into words."""

from collections.abc import Iterator, Sequence

from pytest_abgate.errors import counted
from pytest_abgate.records import Manifest, PairKey
from pytest_abgate.report import findings, logprobs
from pytest_abgate.report.advice import Advice
from pytest_abgate.report.findings import CauseLine
from pytest_abgate.verdict import speed
from pytest_abgate.verdict.agreement import Agreement
from pytest_abgate.verdict.decision import Decision
from pytest_abgate.verdict.doubts import Doubt, Gap, points_to_the_engine
from pytest_abgate.verdict.ledger import DefectGroup, Ledger
from pytest_abgate.verdict.scores import describe_excess, observed
from pytest_abgate.verdict.summary import Level, VerdictSummary

_NO_VERDICT = "no verdict: these pairs were picked by node id or by outcome, so they are no fair sample"
_GAPS = {
    "failed requests": "nothing was measured: the {role} failed {count} of {of} {unit}, with {seen}",
    "no call": "nothing was measured: the {role} never returned a call, although its model wrote some ({seen}). "
    "Check its tool-call and reasoning parsers",
    "all zero": "both arms scored 0 on all {count} tasks, so the set-up is likely broken",
    "plainest case": "nothing was measured: every arm fails the plainest call ({seen}). "
    "Check the parsers and script.family",
    "all fail": "nothing was measured: both arms fail every test. Check their parsers and script.family",
    "all skipped": "nothing was measured: every test was skipped",
    "all refused": "nothing was measured: both arms refused every request ({seen})",
    "api not served": "{tests} could not be played, since on every arm {seen}. Take that API out of apis",
    "prompts not compared": "prompts were not compared in {tests}, where an arm gave none; first at {first}",
    "no turn": "nothing was measured: there was no turn to check",
    "cross-check unfinished": "the cross-check did not get to {count:,} of {of:,} turns. --leg-resume finishes it",
    "recording not whole": "the recording lacks {count:,} of the episodes that its run planned. "
    "Finish that run with --leg-resume",
    "no score": "{seen} has no score",
    "logprobs unreadable": "the logprobs of {requests} are missing or damaged; first at {first}. "
    "--leg-resume plays them again",
}
_SIGNS_OF_AN_ENGINE = {"no score": "no episode scored", "no call": "the model was offered tools, and never called one"}


def describe_gap(gap: Gap, unit: str = "episodes") -> str:
    counts = {"tests": counted(gap.count, "test"), "requests": counted(gap.count, "request")}
    return _GAPS[gap.name].format(**vars(gap), **counts, role=next(iter(gap.roles), ""), unit=unit)


def verdict_summary(decision: Decision, unfinished: Sequence[str]) -> VerdictSummary:
    """Word a verdict. `unfinished` says which of the run's work is missing."""
    manifest, advice = decision.manifest, Advice(decision.manifest, decision.agreement)
    gaps = [*unfinished, *map(describe_gap, decision.gaps)]
    if not manifest.judged or manifest.shard:
        why = (
            f"no verdict: this is shard {manifest.shard}. `abgate report` joins them" if manifest.shard else _NO_VERDICT
        )
        summary = VerdictSummary(state="incomplete" if gaps and manifest.shard else None, reasons=(*gaps, why))
        losses = _domains_as_causes(decision) or list(findings.loss_causes(decision.pairs, advice))
        return _with_causes(summary, losses, manifest)
    causes, scores = [*_domains_as_causes(decision), *findings.causes(decision, advice)], decision.scores
    summary = VerdictSummary(
        state=decision.state,
        reasons=tuple(_reasons(decision, gaps)),
        findings=(
            *_about_the_engine(decision),
            *findings.findings(decision, [each.name for each in causes], advice),
            *_noisy_drops(decision),
        ),
        p=decision.comparison.p if scores and decision.comparison.overall.tasks else None,
        bare_rule=scores.bare_rule if scores and decision.state != "incomplete" else None,
        only_under_floor=decision.state == "regression" and not decision.is_worse,
    )
    return _with_causes(summary, causes, manifest)


def _domains_as_causes(decision: Decision) -> list[CauseLine]:
    """In the logprobs suite, each domain that is over its limit is a cause."""
    if decision.engine_check is None:
        return []
    lost: dict[str, dict[PairKey, str]] = {}
    for pair in decision.pairs:
        if pair.cause:
            lost.setdefault(pair.key.domain, {})[pair.key] = pair.cause.detail
    check, manifest = decision.engine_check, decision.manifest
    return [CauseLine(name, *logprobs.cause(name, each, check, manifest)) for name, each in lost.items()]


def _about_the_engine(decision: Decision) -> Iterator[str]:
    manifest = decision.manifest
    if decision.engine_check:
        yield from logprobs.findings(decision.engine_check, manifest)
    elif manifest.engine_check and (sign := points_to_the_engine(decision.pairs, decision.comparison)):
        yield f"{_SIGNS_OF_AN_ENGINE[sign]}, so {findings.ENGINE_MAY_BE_BROKEN}. To check it: {manifest.engine_check}"


def _with_causes(summary: VerdictSummary, lines: Sequence[CauseLine], manifest: Manifest) -> VerdictSummary:
    causes = {
        "causes": tuple(line.sentence for line in lines),
        "cause_names": tuple(line.name for line in lines),
        "cause_reruns": tuple(manifest.rerun_command(line.pair) for line in lines),
    }
    return summary.model_copy(update=causes)


def _reasons(decision: Decision, gaps: Sequence[str]) -> Iterator[str]:
    state, ledger, agreement = decision.state, decision.ledger, decision.agreement
    if state == "incomplete":
        yield from gaps or ["no pair was scored"]
        yield from (f"in the partial figures, {each}" for each in _under_floor(decision))
        yield from (f"regression in the partial figures: {each}" for each in _worse(decision))
        if decision.engine_check:
            yield from (f"in the partial figures, {each}" for each in logprobs.differences(decision.engine_check))
        return
    if decision.engine_check:
        yield from logprobs.differences(decision.engine_check)
        yield from _worse(decision)
        yield from logprobs.the_other_domains(decision.engine_check)
        if state == "changed":
            yield 'that does not say which engine is right. To find out, set baseline.kind = "reference"'
        return
    yield from _under_floor(decision)
    yield from _worse(decision)
    if ledger and ledger.changes:
        ways, tests = counted(_distinct(ledger.changes), "way"), counted(_tests(ledger.changes), "test")
        yield (
            f"the candidate differs from the baseline in {ways} that nothing shows to be right or wrong, in {tests}. "
            "Fix each, or accept them with `abgate known`"
        )
    yield from (_doubt(each, decision) for each in decision.doubts)
    if state in ("parity", "inconclusive"):
        yield from _without_regression(decision)
        if refused := [pair for pair in decision.pairs if pair.refusal]:
            yield f"both arms refuse {counted(len(refused), 'request')}; first at {refused[0].key}"
    elif agreement and ledger and not ledger.regressions:
        yield _agreement(agreement)


def _under_floor(decision: Decision) -> Iterator[str]:
    for domain, score in decision.under_floor.items():
        floor = decision.manifest.rules.floors[domain]
        yield f"{domain}: the candidate's {score:.4g} is under its min_score of {floor:g}"


def _worse(decision: Decision) -> Iterator[str]:
    # A count of a fault adds nothing to the proof of it.
    proven = {each.fault for each in decision.ledger.regressions} if decision.ledger else set()
    redundant = [describe_excess(each) for each in decision.excess if each.fault in proven]
    falls = decision.scores.falls if decision.scores else map(describe_excess, decision.excess)
    yield from (each for each in falls if each not in redundant)
    for pair in decision.slower:
        assert pair.baseline is not None
        assert pair.candidate is not None
        for each in speed.measures(pair.baseline, pair.candidate, decision.manifest):
            if each.is_worse:
                yield f"at concurrency {speed.concurrency_of(pair)}, {speed.describe(each, decision.manifest)}"
    if decision.ledger and (new := decision.ledger.regressions):
        defects = counted(_distinct(new), "defect" if decision.manifest.rules.strict else "new defect")
        if decision.agreement:
            yield f"the cross-check proves {defects} of the candidate"
        else:
            yield f"the candidate has {defects}, in {counted(_tests(new), 'test')}{_credit(decision.ledger)}"


def _distinct(groups: Sequence[DefectGroup]) -> int:
    return len({(each.fault, each.kind) for each in groups})


def _tests(groups: Sequence[DefectGroup]) -> int:
    return len({key for group in groups for key in group.tests})


def _credit(ledger: Ledger) -> str:
    known, mended = ledger.with_status("known"), ledger.with_status("mended")
    besides = f", besides {counted(_distinct(known), 'known one')}" if known else ""
    return besides + (f"; it mends {_distinct(mended)} of the baseline's" if mended else "")


def _doubt(doubt: Doubt, decision: Decision) -> str:
    if doubt.name == "damage":
        return f"the faults of {doubt.count} of {doubt.of} tasks are unknown, since transcripts are missing or damaged"
    if doubt.name == "faults":
        return (
            f"the baseline is doubtful: it has faults on {doubt.count} of {doubt.of} tasks, most often {doubt.subject}"
        )
    return f"the baseline is doubtful: {'both arms' if decision.scores else 'it'} scored 0 throughout {doubt.subject}"


def _without_regression(decision: Decision) -> Iterator[str]:
    """Give the reasons for `parity` or `inconclusive`."""
    scores, ledger, agreement = decision.scores, decision.ledger, decision.agreement
    if decision.scoring == "requests" and agreement is None:
        yield "only the statuses were compared, since an arm cannot be cross-checked. They are the same"
    elif decision.scoring == "requests" and agreement and agreement.rules.engines_differ:
        yield f"{_agreement(agreement)}, but the arms may still differ, since {agreement.rules.engines_differ}"
    elif ledger and decision.scoring in ("exact", "recorded", "requests"):
        yield f"the candidate has no new defect{_credit(ledger)}"
        if agreement:
            yield _agreement(agreement)
    elif decision.manifest.baseline is None:
        yield from list(_above_floor(decision)) or ["measured, with no baseline or min_score to judge by"]
    elif decision.scoring == "speed":
        yield from _not_slower(_levels(decision))
    elif decision.doubts or (scores and scores.state == "parity"):
        if scores and decision.doubts:
            yield observed(decision.comparison)
        elif scores:
            yield from scores.reasons
        if agreement:
            yield _agreement(agreement)
    elif agreement and agreement.shows_parity:
        yield _equivalence(agreement, decision.manifest)
        if scores:
            yield f"so it is by chance that {observed(decision.comparison)}"
    else:
        if scores:
            yield from scores.reasons
        if agreement:
            yield _equivalence(agreement, decision.manifest)


def _above_floor(decision: Decision) -> Iterator[str]:
    floors = decision.manifest.rules.floors
    for name, score in decision.candidate_scores.items():
        if name in floors:
            yield f"{name}: {score:.4g} reaches its min_score of {floors[name]:g}"


def _agreement(agreement: Agreement) -> str:
    """Say how far the frontends agree."""
    counts = agreement.counts
    if counts.unchecked == counts.turns:
        return "the cross-check could not check any turn"
    if not counts.equivalent:
        return f"the frontends agree on {counts.same:,} of {counts.turns:,} turns"
    limits = [] if agreement.rules.streams else ["whole replies only"]
    if counts.settings_differ is None:
        limits.append("the engines' settings are unknown")
    remark = f" ({'; '.join(limits)})" if limits else ""
    return f"the frontends are equivalent on all {counts.turns:,} turns{remark}"


def _equivalence(agreement: Agreement, manifest: Manifest) -> str:
    """Say why the frontends' agreement shows parity, or why it does not."""
    counts, needed, agreed = agreement.counts, agreement.conversations_needed, _agreement(agreement)
    if agreement.shows_parity:
        return (
            f"{agreed}, and {counts.conversations:,} distinct conversations rule out that more than "
            f"{manifest.rules.tolerance * 100:g}% of them differ"
        )
    if not counts.equivalent or counts.settings_differ is None:
        return agreed
    if agreement.rules.engines_differ:
        return f"{agreed}, but the arms may still differ, since {agreement.rules.engines_differ}"
    enough = f"{needed:,} would show parity" if needed else "no number shows parity at a tolerance of 0"
    return f"{agreed}, of {counts.conversations:,} distinct conversations; {enough}"


def _levels(decision: Decision) -> list[Level]:
    return [speed.level_of(pair, decision.manifest) for pair in decision.pairs] if decision.scoring == "speed" else []


def _not_slower(levels: Sequence[Level]) -> Iterator[str]:
    changes = ", ".join(f"{each.change:+.1%} at concurrency {each.conc}" for each in levels if each.change is not None)
    yield f"the candidate's throughput changed by {changes}"
    if any(each.p is None for each in levels):
        yield "no regression found; with one repeat, a drop cannot be told from noise"
    else:
        yield "no regression found; no concurrency is slower beyond the tolerance and the spread of its repeats"


def _noisy_drops(decision: Decision) -> Iterator[str]:
    for each in _levels(decision):
        if each.outcome == "even" and each.change is not None and -each.change > decision.manifest.rules.tolerance:
            name = decision.manifest.candidate.name
            yield f"at concurrency {each.conc}, {name} is {-each.change:.1%} slower, within the noise of its repeats"
