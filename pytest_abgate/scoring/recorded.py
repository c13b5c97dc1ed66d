"""The scoring of a run that only cross-checks a recording. Nothing has a score, and one new defect is a regression."""

import dataclasses

from pytest_abgate.diagnose.pairs import Pair
from pytest_abgate.records import Manifest
from pytest_abgate.scoring.cause_lines import cause_fields
from pytest_abgate.scoring.checked import Checked
from pytest_abgate.scoring.cross_check import FAILING, CrossCheckResult
from pytest_abgate.scoring.protocol import Evidence, Table, TurnsOf
from pytest_abgate.stats.verdict import State
from pytest_abgate.summary import CheckedDomain, Summary, VerdictSummary


class Recorded(Checked):
    """The scoring in which a pair is lost if the candidate has a proven defect on one of its turns."""

    name = "recorded"
    done = "checked"
    shows_spending = shows_differences = shows_faults = False

    @staticmethod
    def applies_to(manifest: Manifest) -> bool:
        return not manifest.players

    def judge_pair(self, pair: Pair, turns_of: TurnsOf) -> Pair:
        # A known defect must not hide a new one in the same pair.
        causes = sorted(self.proven_causes(pair), key=lambda each: (each[1] not in FAILING, each[2].turn))
        if causes:
            return dataclasses.replace(pair, ruling="lost", cause=causes[0][2])
        return dataclasses.replace(pair, ruling="even")

    def status(self, pair: Pair) -> str | None:
        if pair.check is None or pair.outcome == "unscored":
            return None
        if pair.cause:
            return "new" if any(status in FAILING for _, status, _ in self.proven_causes(pair)) else "known"
        return "exact" if pair.check.agrees else "arms differ"

    def headline(self, pair: Pair) -> str | None:
        if pair.cause:
            return f"{self.status(pair)} defect at turn {pair.cause.turn}: {pair.cause.name}: {pair.cause.kind}"
        if pair.check and pair.check.agrees:
            return f"the frontends agree on all {pair.check.turns} turns"
        return "the frontends differ, but the candidate has no proven defect"

    def verdict(self, evidence: Evidence) -> VerdictSummary:
        result = self.result(evidence.pairs)
        proof, causes = result.proof(), result.causes(self.advice)
        state, reasons = self.without_a_new_defect(result, evidence)
        if proof:
            state, reasons = "regression", [proof]
        gaps = list(evidence.gaps)
        if not gaps and not result.counts.turns:
            gaps.append("nothing was measured: there was no turn to check")
        if gaps:
            state, reasons = "incomplete", gaps
            if proof:
                reasons.append(f"regression in the partial figures: {proof}")
        return VerdictSummary(
            state=state,
            reasons=tuple(reasons),
            **cause_fields(causes, self.manifest),
            findings=tuple(result.findings()),
        )

    def without_a_new_defect(self, result: CrossCheckResult, evidence: Evidence) -> tuple[State, list[str]]:
        """The state and the reasons of a complete run in which the candidate has no new defect."""
        known = len(result.with_status("known"))
        besides = f", besides {known} known one(s)" if known else ""
        return "parity", [f"the candidate has no new defect{besides}", result.agreement()]

    @staticmethod
    def table(summary: Summary) -> Table:
        rows = dict(summary.cross_check_by_domain or {})
        if len(rows) > 1 and summary.cross_check:
            rows["overall"] = CheckedDomain(pairs=sum(each.pairs for each in rows.values()), counts=summary.cross_check)
        table = [
            ["domain", "pairs", "turns", "same", "prompt differs", "reply differs", "settings differ", "unchecked"]
        ]
        for name, row in rows.items():
            counts = row.counts
            figures: list[int | None] = [
                row.pairs,
                counts.turns,
                counts.same,
                counts.prompt_differs,
                counts.reply_differs,
            ]
            figures += [counts.settings_differ, counts.unchecked]
            table.append([name, *("unknown" if each is None else f"{each:,}" for each in figures)])
        return table

    @staticmethod
    def legend(summary: Summary) -> dict[str, str]:
        return {"even": "no defect", "lost": f"{summary.candidate.name} has a defect", "unscored": "not checked"}

    def instead_of_a_plan(self) -> str | None:
        return f"{len(self.manifest.pairs)} tests. One new defect decides, and it needs no GPU or simulator."
