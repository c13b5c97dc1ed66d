"""The verdict of a suite whose outputs are known. It needs no statistics: one new failure is a regression."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from pytest_abgate.diagnose.catalogue import suspect
from pytest_abgate.diagnose.pairs import Pair
from pytest_abgate.records import Cases, Rules
from pytest_abgate.report.summary import CaseCounts, VerdictSummary
from pytest_abgate.stats.verdict import State

NEW, KNOWN, BOTH_FAIL, BASELINE_FAILS = "new", "known", "both fail", "only the baseline fails"
AGREE, DIFFER, EXACT = "arms agree", "arms differ", "exact"
_DRIFTS_SHOWN = 5


def standing(pair: Pair, rules: Rules) -> str | None:
    """None for an unscored pair, and in any other suite."""
    if rules.cases is None or pair.outcome == "unscored":
        return None
    if pair.cause:
        listed = (each for each in rules.cases.known if pair.key.task in each.cases)
        known = pair.cause.name in rules.known_faults or any(each.fault in (None, pair.cause.name) for each in listed)
        return KNOWN if known else NEW
    if pair.outcome != "even":
        return BOTH_FAIL if pair.outcome == "both 0" else BASELINE_FAILS
    if pair.key.task in rules.cases.open:
        return DIFFER if pair.divergence else AGREE
    return EXACT


def count_cases(pairs: Sequence[Pair], rules: Rules) -> dict[str, CaseCounts]:
    groups: dict[str, Counter[str | None]] = {}
    for pair in pairs:
        groups.setdefault(pair.key.domain, Counter())[standing(pair, rules)] += 1
    return {
        name: CaseCounts(
            tests=counts.total(),
            exact=counts[EXACT],
            new=counts[NEW],
            known=counts[KNOWN],
            both_fail=counts[BOTH_FAIL],
            baseline_fails=counts[BASELINE_FAILS],
            agree=counts[AGREE],
            differ=counts[DIFFER],
        )
        for name, counts in groups.items()
    }


def by_cause(pairs: Sequence[Pair], rules: Rules, wanted: str) -> dict[tuple[str, str | None], list[Pair]]:
    """The pairs of one standing, by the failing arm's fault and its kind. The largest group comes first."""
    groups: dict[tuple[str, str | None], list[Pair]] = {}
    for pair in (pair for pair in pairs if standing(pair, rules) == wanted):
        seen = pair.sightings["baseline" if wanted == BASELINE_FAILS else "candidate"]
        cause = pair.cause or (seen[0].fault if seen else None)
        groups.setdefault((cause.name, cause.kind) if cause else ("no reply", None), []).append(pair)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def describe_group(cause: tuple[str, str | None], pairs: Sequence[Pair]) -> str:
    name, kind = cause
    return f"{name}: {f'{kind}, in ' if kind else ''}{len(pairs)} test(s); first at {pairs[0].key}"


def case_verdict(
    pairs: Sequence[Pair], rules: Rules, cases: Cases, gaps: Sequence[str], uses: Collection[str]
) -> VerdictSummary:
    new = by_cause(pairs, rules, NEW)
    count, known = sum(map(len, new.values())), sum(standing(pair, rules) == KNOWN for pair in pairs)
    state: State = "incomplete" if gaps else "regression" if new else "parity"
    found = (
        f"only the candidate fails {count} of {len(pairs)} tests" if new else "no new test fails on the candidate alone"
    )
    return VerdictSummary(
        state=state,
        reasons=(*gaps, found + f", besides {known} known failure(s)" * bool(known)),
        causes=tuple(
            f"{describe_group(cause, each)}; check {suspect(cause[0], uses) or 'its log'}"
            for cause, each in new.items()
        ),
        findings=(*_mended(pairs, cases), *_findings(pairs, rules), *_uncompared(pairs, cases)),
    )


def _findings(pairs: Sequence[Pair], rules: Rules) -> Iterator[str]:
    if {standing(pair, rules) for pair in pairs} == {BOTH_FAIL}:
        yield "both arms fail every test, so this gate shows nothing. Check their parsers and script.family"
    for wanted in (BOTH_FAIL, BASELINE_FAILS):
        yield from (f"{wanted}: {describe_group(*group)}" for group in by_cause(pairs, rules, wanted).items())
    if differing := [pair.key.task.rpartition("-")[0] for pair in pairs if standing(pair, rules) == DIFFER]:
        yield f"the arms differ where no one answer is right: {', '.join(dict.fromkeys(differing))}"
    drifts = [
        (pair, each.fault)
        for pair in pairs
        for each in pair.sightings["candidate"]
        if each.fault.name == "prompt_drift"
    ]
    # The prompts themselves say more than their lengths do.
    drifts = [(pair, fault) for pair, fault in drifts if fault.kind] or drifts
    for detail, count in Counter(fault.detail for _, fault in drifts).most_common(_DRIFTS_SHOWN):
        first = next(pair for pair, fault in drifts if fault.detail == detail)
        yield f"prompt_drift: {count} test(s); first at {first.key}: {detail}"


def _uncompared(pairs: Sequence[Pair], cases: Cases) -> Iterator[str]:
    if blind := [pair for pair in pairs if pair.key.task in cases.with_prompts and not pair.has_prompts]:
        yield f"prompts were not compared in {len(blind)} test(s), where an arm gave none; first at {blind[0].key}"


def _mended(pairs: Sequence[Pair], cases: Cases) -> Iterator[str]:
    differing = {pair.key.task for pair in pairs if pair.key.task in cases.open and pair.divergence}
    passed = {pair.key.task for pair in pairs if pair.reward("candidate") == 1} - differing
    for known in cases.known:
        passing = [case for case in known.cases if case in passed]
        if not known.cases:
            yield f'the known failure "{known.pattern}" matches no test. Correct it, or remove it'
        elif len(passing) == len(known.cases):
            yield f'mended: the known failure "{known.pattern}" passes now. Remove it'
        elif passing:
            yield f'mended in part: of the known failure "{known.pattern}", these pass: {", ".join(passing)}'
