"""The base of the scorings of runs that have a cross-check."""

from collections.abc import Iterator, Sequence
from typing import Any

from pytest_abgate.diagnose.pairs import Cause, Pair
from pytest_abgate.records import Role
from pytest_abgate.scoring import cross_check_reports
from pytest_abgate.scoring.cross_check import CrossCheckResult, status_of
from pytest_abgate.scoring.defects import DefectGroup
from pytest_abgate.scoring.protocol import BugReports, Details, Evidence, Scoring


class Checked(Scoring):
    """Adds the cross-check's figures, defects and explanations to a run's reports. A subclass gives the verdict."""

    def result(self, pairs: Sequence[Pair]) -> CrossCheckResult:
        return CrossCheckResult(self.manifest, pairs)

    def proven_causes(self, pair: Pair) -> Iterator[tuple[Role, str, Cause]]:
        """Yield each defect of the candidate in a pair, with the arm whose episode shows it, and its status."""
        for episode in pair.check.episodes if pair.check else ():
            for each in episode.differences:
                if each.arm == "candidate":
                    cause = Cause(each.fault, each.turns[0], each.detail, each.kind)
                    yield episode.played_by, status_of(each, pair.key, self.manifest), cause

    def fault_counts(self, evidence: Evidence, role: Role) -> dict[str, int]:
        return self.result(evidence.pairs).fault_counts(role) | super().fault_counts(evidence, role)

    def own_figures(self, evidence: Evidence) -> dict[str, Any]:
        return self.result(evidence.pairs).figures()

    def defects(self, pairs: Sequence[Pair]) -> list[DefectGroup]:
        return self.result(pairs).defects

    def explanation(self, pair: Pair, details: Details) -> list[str]:
        return list(cross_check_reports.explain_check(pair, self.manifest, details))

    def bug_reports(self, pairs: Sequence[Pair], details: Details) -> BugReports | None:
        return cross_check_reports.bug_reports(self.result(pairs), self.manifest, details)
