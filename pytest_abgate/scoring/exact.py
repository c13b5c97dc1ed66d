"""The scoring of a suite whose outputs are known. It needs no statistics: one new defect is a regression."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_abgate.diagnose.cross_check.prompts import PROMPT_CHANGED
from pytest_abgate.diagnose.engine_inputs import TEXT_IS_MISSING, input_differences
from pytest_abgate.diagnose.failed_requests import CONNECTION_ERROR
from pytest_abgate.diagnose.pairs import DAMAGED, SAY_NOTHING_OF_THE_REPLY, Cause, FaultAtTurn, Pair
from pytest_abgate.records import ROLES, Cases, Fault, Manifest, Role, Turn, Usage
from pytest_abgate.scoring import exact_findings, exact_reports
from pytest_abgate.scoring.cause_lines import CauseLine, cause_fields
from pytest_abgate.scoring.defects import DefectGroup, DefectGroups, DefectStatus, Instance
from pytest_abgate.scoring.faults import FaultsSeen
from pytest_abgate.scoring.protocol import BugReports, Details, Evidence, Scoring, Table, TurnsOf
from pytest_abgate.stats.faults import Excess, excess_faults
from pytest_abgate.stats.figures import Domains
from pytest_abgate.stats.scores import Comparison
from pytest_abgate.stats.verdict import State, describe_excess
from pytest_abgate.summary import CaseCounts, Summary, VerdictSummary

NEW, KNOWN, BOTH_FAIL, BASELINE_FAILS = "new", "known", "both fail", "only the baseline fails"
AGREE, DIFFER, EXACT, FLAKY, SKIPPED = "arms agree", "arms differ", "exact", "flaky", "skipped"

Defect = tuple[str, str | None]
"""A fault's name, and its kind."""


class Exact(Scoring):
    """The scoring in which a regression is any defect that only the candidate has, unless it is listed as known."""

    name = "exact"
    shows_spending = shows_differences = False

    @staticmethod
    def applies_to(manifest: Manifest) -> bool:
        rules = manifest.rules
        return rules.cases is not None and (manifest.baseline is not None or rules.strict)

    @property
    def _cases(self) -> Cases:
        return self.rules.cases or Cases()

    @functools.cached_property
    def _in_other_apis(self) -> frozenset[str]:
        return frozenset(self._cases.in_other_apis)

    def compare(self, rewards: Domains) -> Comparison:
        comparison = super().compare(rewards)
        return comparison if self.manifest.baseline else comparison.only_for("candidate")

    def judge_pair(self, pair: Pair, turns_of: TurnsOf) -> Pair:
        """Let the candidate lose a case to any defect that the baseline does not show, even if both fail the case."""
        baseline, candidate = pair.baseline, pair.candidate
        assert candidate is not None
        if baseline and baseline.blame == "skipped":
            # The candidate's engine may have been free to write what the baseline's grammar forbids.
            if candidate.reward or baseline.skips_its_pair:
                return dataclasses.replace(pair, ruling="skipped")
            baseline = None
        if candidate.blame == "skipped":
            return dataclasses.replace(pair, ruling="skipped")
        judged = dataclasses.replace(self.judge(baseline, candidate, turns_of), baseline=pair.baseline)
        if baseline and not judged.damaged and pair.key.task not in self._in_other_apis:
            judged = _with_input_differences(judged, turns_of(baseline) or (), turns_of(candidate) or ())
        excused = {} if self.rules.strict else self._defects_of(judged, "baseline")
        own = [each for defect, each in self._defects_of(judged, "candidate").items() if defect not in excused]
        if not own and (candidate.reward or baseline):
            return judged
        if not own:
            # A lone candidate's score of 0 has a fault behind it, unless its transcript is lost.
            return dataclasses.replace(judged, ruling="lost", cause=Cause(DAMAGED))
        # A known defect must not hide a new one in the same reply.
        first = next((each for each in own if not self._is_known(judged, each.fault.name, each.fault.kind)), own[0])
        return dataclasses.replace(judged, cause=Cause.of(first), ruling="lost")

    def _is_a_finding(self, pair: Pair, fault: Fault) -> bool:
        if pair.key.task in self._in_other_apis:
            return fault.name in SAY_NOTHING_OF_THE_REPLY
        is_another_prompt = fault.name == PROMPT_CHANGED.name and fault.kind != TEXT_IS_MISSING
        return fault.name in SAY_NOTHING_OF_THE_REPLY or (is_another_prompt and self._cases.prompts_may_differ)

    def _defects_of(self, pair: Pair, role: Role) -> dict[Defect, FaultAtTurn]:
        """The first sighting of each defect in an arm's reply."""
        found: dict[Defect, FaultAtTurn] = {}
        for each in pair.sightings[role]:
            if not self._is_a_finding(pair, each.fault):
                found.setdefault((each.fault.name, each.fault.kind), each)
        return found

    def _is_known(self, pair: Pair, fault: str, kind: str | None) -> bool:
        if pair.damaged:
            return any(pair.key.task in each.cases for each in self._cases.known)
        listed = [each for each in self._cases.known if each.pattern is None or pair.key.task in each.cases]
        is_listed = any(each.fault in (None, fault) and each.kind in (None, kind) for each in listed)
        return is_listed or fault in self.rules.known_faults

    def defects(self, pairs: Sequence[Pair]) -> list[DefectGroup]:
        """Group the defects. Each group has its smallest test first."""
        groups = DefectGroups()
        for pair in sorted(pairs, key=_size):
            baseline, candidate = (self._defects_of(pair, role) for role in ROLES)
            for (name, kind), each in (baseline | candidate).items():
                status: DefectStatus = "known" if self._is_known(pair, name, kind) else "new"
                if (name, kind) not in candidate:
                    status = "mended"
                elif (name, kind) in baseline and not (self.rules.strict and status == "known"):
                    status = "shared"
                groups.add(name, kind, status, Instance(pair.key, None, (each.turn,), each.fault.detail))
            if pair.cause and not candidate:
                status = "known" if self._is_known(pair, pair.cause.name, None) else "new"
                groups.add(pair.cause.name, None, status, Instance(pair.key, None, (1,), pair.cause.detail))
        return groups.in_order()

    def status(self, pair: Pair) -> str | None:
        if pair.outcome in ("unscored", "skipped"):
            return SKIPPED if pair.outcome == "skipped" else None
        if pair.cause:
            return KNOWN if self._is_known(pair, pair.cause.name, pair.cause.kind) else NEW
        if pair.outcome in ("both 0", "won"):
            return BOTH_FAIL if pair.outcome == "both 0" else BASELINE_FAILS
        if any(each and each.flaky for each in (pair.baseline, pair.candidate)):
            return FLAKY
        if pair.key.task in self._cases.open:
            return DIFFER if pair.divergence else AGREE
        return EXACT

    def headline(self, pair: Pair) -> str | None:
        return exact_findings.why_skipped(pair, self.manifest) if pair.outcome == "skipped" else None

    def verdict(self, evidence: Evidence) -> VerdictSummary:
        pairs, defects = evidence.pairs, self.defects(evidence.pairs)
        failing = [each for each in defects if each.status in self.failing_statuses]
        state: State = "regression" if failing else "parity"
        reasons = [self._count(defects, failing)]
        causes = list(map(self._cause_line, failing))
        for excess in self._excess_connection_errors(evidence.faults):
            state, reasons = "regression", [describe_excess(excess), *reasons]
            causes.append(evidence.faults.example(excess.fault))
        gaps = list(evidence.gaps)
        if all(pair.outcome == "skipped" for pair in pairs):
            gaps.append("nothing was measured: every test was skipped")
        findings = [
            f"{exact_reports.TITLES[each.status].lower()}: {exact_reports.described(each)}"
            for each in defects
            if each.status in ("shared", "mended") and each not in failing
        ]
        return VerdictSummary(
            state="incomplete" if gaps else state,
            reasons=(*gaps, *reasons),
            **cause_fields(causes, self.manifest),
            findings=(*exact_findings.of_known_entries(pairs, self._cases), *findings, *self._findings(pairs)),
        )

    def _cause_line(self, defect: DefectGroup) -> CauseLine:
        sentence = f"{exact_reports.described(defect)}; check {self.advice(defect.fault) or 'its log'}"
        return CauseLine(defect.fault, sentence, defect.tests[0])

    def _count(self, defects: Sequence[DefectGroup], failing: Sequence[DefectGroup]) -> str:
        """Count the distinct defects in one sentence, which gives a fix its credit."""
        tests = len({key for each in failing for key in each.tests})
        which = "defect(s)" if self.rules.strict else "new defect(s)"
        sentence = f"the candidate has {_distinct(failing)} {which}, in {tests} test(s)"
        if not failing:
            sentence = "the candidate has no new defect"
        if known := [each for each in defects if each.status == "known"]:
            sentence += f", besides {_distinct(known)} known one(s)"
        if mended := [each for each in defects if each.status == "mended"]:
            sentence += f"; it mends {_distinct(mended)} of the baseline's"
        return sentence

    def _excess_connection_errors(self, faults: FaultsSeen) -> list[Excess]:
        """Test the one fault that fails no case, because the request is sent again."""
        name = CONNECTION_ERROR.name
        baseline, candidate = ({name: faults.by_task[role].get(name, Counter())} for role in ROLES)
        return excess_faults(baseline, candidate, self.rules.known_faults)

    def _findings(self, pairs: Sequence[Pair]) -> Iterator[str]:
        if set(map(self.status, pairs)) - {SKIPPED} == {BOTH_FAIL}:
            yield "both arms fail every test, so this gate shows nothing. Check their parsers and script.family"
        if differing := [pair.key.task.rpartition("-")[0] for pair in pairs if self.status(pair) == DIFFER]:
            yield f"the arms differ where no one answer is right: {', '.join(dict.fromkeys(differing))}"
        yield from exact_findings.of_inputs(pairs, self._is_a_finding)
        yield from exact_findings.of_gaps(pairs, self.manifest)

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
                flaky=counts[FLAKY],
                skipped=counts[SKIPPED],
            )
            for name, counts in groups.items()
        }
        defects = self.defects(evidence.pairs)
        examples = tuple(exact_reports.example(each, self.manifest) for each in defects)
        return {"cases": cases, "defects": tuple(each.summary() for each in defects), "defect_examples": examples}

    @staticmethod
    def table(summary: Summary) -> Table:
        header = ["group", "tests", "both exact" if summary.baseline else "exact", "new", "known", "both fail"]
        header += ["baseline fails", "open: agree", "differ", "flaky", "skipped"]
        rows = {name: list(dict(counts).values()) for name, counts in (summary.cases or {}).items()}
        rows["all"] = [sum(column) for column in zip(*rows.values(), strict=True)]
        return [header, *([name, *map(str, row)] for name, row in rows.items())]

    def explanation(self, pair: Pair, details: Details) -> list[str]:
        if self.status(pair) is None:
            return super().explanation(pair, details)
        return [f"{label}: {text}" for label, text in self.case_report(pair, details)]

    def case_report(self, pair: Pair, details: Details) -> list[tuple[str, str]]:
        if self.status(pair) in (None, EXACT, SKIPPED):
            return []
        return exact_reports.of_pair(pair, self.manifest, details)

    def bug_reports(self, pairs: Sequence[Pair], details: Details) -> BugReports | None:
        return exact_reports.of_defects(self.defects(pairs), pairs, self.manifest, details)

    def instead_of_a_plan(self) -> str | None:
        return f"{len(self.manifest.pairs)} tests. One failure decides, and it needs no GPU or simulator."


def _with_input_differences(pair: Pair, baseline: Sequence[Turn], candidate: Sequence[Turn]) -> Pair:
    """Book each difference in what the two engines got to the candidate."""
    sightings = list(pair.sightings["candidate"])
    for turns in zip(baseline, candidate, strict=False):
        sightings += [FaultAtTurn(1, fault) for fault in input_differences(*turns)]
    return dataclasses.replace(pair, sightings={**pair.sightings, "candidate": tuple(sightings)})


def _size(pair: Pair) -> tuple[int, bool]:
    """Order the tests from the smallest. One without usage has no reply, and so its request is all that there is."""
    usage = pair.candidate.agent if pair.candidate else Usage()
    return (usage.prompt or 0) // 64 + (usage.completion or 0), not pair.key.task.endswith("-whole")


def _distinct(groups: Sequence[DefectGroup]) -> int:
    return len({(each.fault, each.kind) for each in groups})
