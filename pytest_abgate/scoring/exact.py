"""The scoring of a suite whose outputs are known. It needs no statistics: one new failure is a regression."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_abgate.diagnose.failed_requests import CONNECTION_ERROR
from pytest_abgate.diagnose.pairs import SAY_NOTHING_OF_THE_REPLY, Cause, FaultAtTurn, Pair
from pytest_abgate.records import ROLES, Cases, Episode, Manifest, Role
from pytest_abgate.scoring.defects import DefectGroup, DefectGroups, DefectStatus, Instance
from pytest_abgate.scoring.faults import FaultsSeen
from pytest_abgate.scoring.protocol import BugReports, Details, Evidence, Scoring, Table, TurnsOf
from pytest_abgate.stats.faults import Excess, excess_faults
from pytest_abgate.stats.verdict import State, describe_excess
from pytest_abgate.summary import CaseCounts, Summary, VerdictSummary

NEW, KNOWN, BOTH_FAIL, BASELINE_FAILS = "new", "known", "both fail", "only the baseline fails"
AGREE, DIFFER, EXACT = "arms agree", "arms differ", "exact"
_FAILURE_TITLES = {
    NEW: "Only the candidate fails",
    KNOWN: "Known failures",
    BOTH_FAIL: "Both arms fail",
    BASELINE_FAILS: "Only the baseline fails",
}
_DRIFTS_SHOWN = 5

Defect = tuple[str, str | None]
"""A fault's name, and its kind."""


class Exact(Scoring):
    """The scoring in which a regression is any case that only the candidate fails, unless it is listed as known."""

    name = "exact"
    shows_spending = shows_differences = False

    @staticmethod
    def applies_to(manifest: Manifest) -> bool:
        return manifest.rules.cases is not None

    @property
    def _cases(self) -> Cases:
        return self.rules.cases or Cases()

    def judge(self, baseline: Episode | None, candidate: Episode, turns_of: TurnsOf) -> Pair:
        """Let the candidate lose a case to any defect that the baseline does not show, even if both fail the case."""
        pair = super().judge(baseline, candidate, turns_of)
        excused = _defects_of(pair, "baseline")
        own = [each for defect, each in _defects_of(pair, "candidate").items() if defect not in excused]
        if not own or candidate.reward:
            return pair
        # A known defect must not hide a new one in the same reply.
        first = next((each for each in own if not self._is_known(pair, each.fault.name, each.fault.kind)), own[0])
        return dataclasses.replace(pair, cause=Cause.of(first), ruling="lost")

    def _is_known(self, pair: Pair, fault: str, kind: str | None) -> bool:
        if pair.damaged:
            return any(pair.key.task in each.cases for each in self._cases.known)
        listed = [each for each in self._cases.known if each.pattern is None or pair.key.task in each.cases]
        is_listed = any(each.fault in (None, fault) and each.kind in (None, kind) for each in listed)
        return is_listed or fault in self.rules.known_faults

    def defects(self, pairs: Sequence[Pair]) -> list[DefectGroup]:
        groups = DefectGroups()
        for pair in pairs:
            seen = {role: _defects_of(pair, role) if pair.reward(role) == 0 else {} for role in ROLES}
            for (name, kind), each in (seen["baseline"] | seen["candidate"]).items():
                status: DefectStatus = "known" if self._is_known(pair, name, kind) else "new"
                if (name, kind) in seen["baseline"]:
                    status = "shared" if (name, kind) in seen["candidate"] else "mended"
                groups.add(name, kind, status, Instance(pair.key, None, (each.turn,), each.fault.detail))
        return groups.in_order()

    def status(self, pair: Pair) -> str | None:
        if pair.outcome == "unscored":
            return None
        if pair.cause:
            return KNOWN if self._is_known(pair, pair.cause.name, pair.cause.kind) else NEW
        if pair.outcome != "even":
            return BOTH_FAIL if pair.outcome == "both 0" else BASELINE_FAILS
        if pair.key.task in self._cases.open:
            return DIFFER if pair.divergence else AGREE
        return EXACT

    def _by_defect(self, pairs: Sequence[Pair], status: str) -> dict[Defect, list[Pair]]:
        """The pairs of one status, grouped by what the failing arm did wrong. The largest group comes first."""
        groups: dict[Defect, list[Pair]] = {}
        for pair in pairs:
            if self.status(pair) == status:
                seen = pair.sightings["baseline" if status == BASELINE_FAILS else "candidate"]
                cause = pair.cause or (seen[0].fault if seen else None)
                defect = (cause.name, cause.kind) if cause else ("no reply", None)
                groups.setdefault(defect, []).append(pair)
        return dict(sorted(groups.items(), key=lambda group: -len(group[1])))

    def verdict(self, evidence: Evidence) -> VerdictSummary:
        pairs = evidence.pairs
        new, counts = self._by_defect(pairs, NEW), Counter(map(self.status, pairs))
        state: State = "parity"
        found = "no new test fails on the candidate alone"
        if new:
            state, found = "regression", f"only the candidate fails {counts[NEW]} of {len(pairs)} tests"
        if counts[KNOWN]:
            found += f", besides {counts[KNOWN]} known failure(s)"
        reasons = [found]
        causes = [
            (defect[0], f"{_described(defect, group)}; check {self.advice(defect[0]) or 'its log'}")
            for defect, group in new.items()
        ]
        for excess in self._excess_connection_errors(evidence.faults):
            state, reasons = "regression", [describe_excess(excess), *reasons]
            causes.append((excess.fault, evidence.faults.example(excess.fault)))
        return VerdictSummary(
            state="incomplete" if evidence.gaps else state,
            reasons=(*evidence.gaps, *reasons),
            causes=tuple(sentence for _, sentence in causes),
            cause_names=tuple(name for name, _ in causes),
            findings=(
                *_mended(pairs, self._cases),
                *self._findings(pairs),
                *_drifts(pairs),
                *_uncompared(pairs, self._cases),
            ),
        )

    def _excess_connection_errors(self, faults: FaultsSeen) -> list[Excess]:
        """Test the one fault that fails no case, because the request is sent again."""
        name = CONNECTION_ERROR.name
        baseline, candidate = ({name: faults.by_task[role].get(name, Counter())} for role in ROLES)
        return excess_faults(baseline, candidate, self.rules.known_faults)

    def _findings(self, pairs: Sequence[Pair]) -> Iterator[str]:
        if set(map(self.status, pairs)) == {BOTH_FAIL}:
            yield "both arms fail every test, so this gate shows nothing. Check their parsers and script.family"
        for status in (BOTH_FAIL, BASELINE_FAILS):
            for defect, group in self._by_defect(pairs, status).items():
                yield f"{status}: {_described(defect, group)}"
        if differing := [pair.key.task.rpartition("-")[0] for pair in pairs if self.status(pair) == DIFFER]:
            yield f"the arms differ where no one answer is right: {', '.join(dict.fromkeys(differing))}"

    def own_figures(self, evidence: Evidence) -> dict[str, Any]:
        groups: dict[str, Counter[str | None]] = {}
        for pair in evidence.pairs:
            groups.setdefault(pair.key.domain, Counter())[self.status(pair)] += 1
        cases = {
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
        return {"cases": cases, "defects": tuple(each.summary() for each in self.defects(evidence.pairs))}

    @staticmethod
    def table(summary: Summary) -> Table:
        header = [
            "group",
            "tests",
            "both exact",
            "new",
            "known",
            "both fail",
            "baseline fails",
            "open: agree",
            "differ",
        ]
        rows = {name: list(dict(counts).values()) for name, counts in (summary.cases or {}).items()}
        rows["all"] = [sum(column) for column in zip(*rows.values(), strict=True)]
        return [header, *([name, *map(str, row)] for name, row in rows.items())]

    def explanation(self, pair: Pair, details: Details) -> list[str]:
        status = self.status(pair)
        if status is None:
            return super().explanation(pair, details)
        if status == EXACT:
            return []
        return [f"{label}: {text}" for label, text in self._bug_report(pair, details)]

    def bug_reports(self, pairs: Sequence[Pair], details: Details) -> BugReports | None:
        reports: BugReports = {}
        for status, title in _FAILURE_TITLES.items():
            for defect, group in self._by_defect(pairs, status).items():
                heading = f"{title}: {_described(defect, group)}"
                reports[heading] = {pair.key: self._bug_report(pair, details) for pair in group}
        return reports

    def _bug_report(self, pair: Pair, details: Details) -> list[tuple[str, str]]:
        """All that a parser's author needs to know of one case, as labelled texts."""
        entries = list(details.transcript("candidate", pair.key).evidence.items())
        versions = []
        for role in ROLES:
            arm, transcript = self.manifest.arm(role), details.transcript(role, pair.key)
            for label, text in transcript.evidence.items():
                if label != "request" and (label, text) not in entries:
                    entries.append((f"{label}, on {arm.name}", text))
            for turn in transcript.turns[:1]:
                shown = {"reasoning", "content", "calls", "finish"}
                reply = turn.reply.model_dump_json(include=shown) if turn.reply else str(turn.error)
                entries.append((f"{arm.name} gave", reply))
            for seen in pair.sightings[role]:
                entries.append((f"{arm.name}'s fault", f"{seen.fault.name}: {seen.fault.detail}"))
            versions += [f"{arm.name}: {program.name} {program.version}" for program in arm.programs if program.version]
        entries.append(("versions", "; ".join(versions) or "unknown"))
        return entries

    def instead_of_a_plan(self) -> str | None:
        return f"{len(self.manifest.pairs)} tests. One failure decides, and it needs no GPU or simulator."


def _defects_of(pair: Pair, role: Role) -> dict[Defect, FaultAtTurn]:
    """The first sighting of each defect in an arm's reply."""
    found: dict[Defect, FaultAtTurn] = {}
    for each in pair.sightings[role]:
        if each.fault.name not in SAY_NOTHING_OF_THE_REPLY:
            found.setdefault((each.fault.name, each.fault.kind), each)
    return found


def _described(defect: Defect, pairs: Sequence[Pair]) -> str:
    name, kind = defect
    where = f"{len(pairs)} test(s); first at {pairs[0].key}"
    return f"{name}: {kind}, in {where}" if kind else f"{name}: {where}"


def _drifts(pairs: Sequence[Pair]) -> Iterator[str]:
    """Describe the commonest differences between the prompts that the two engines got."""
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
    """Report the tests whose prompts should have been compared, but were not."""
    if blind := [pair for pair in pairs if pair.key.task in cases.with_prompts and not pair.has_prompts]:
        yield f"prompts were not compared in {len(blind)} test(s), where an arm gave none; first at {blind[0].key}"


def _mended(pairs: Sequence[Pair], cases: Cases) -> Iterator[str]:
    """Report the known failures that pass now, or that match no test."""
    differing = {pair.key.task for pair in pairs if pair.key.task in cases.open and pair.divergence}
    passed = {pair.key.task for pair in pairs if pair.reward("candidate") == 1} - differing
    # An entry that names no case may be meant for the cross-check, which reads the same file.
    for known in (each for each in cases.known if each.pattern):
        passing = [case for case in known.cases if case in passed]
        if not known.cases:
            yield f'the known failure "{known.pattern}" matches no test. Correct it, or remove it'
        elif len(passing) == len(known.cases):
            yield f'mended: the known failure "{known.pattern}" passes now. Remove it'
        elif passing:
            yield f'mended in part: of the known failure "{known.pattern}", these pass: {", ".join(passing)}'
