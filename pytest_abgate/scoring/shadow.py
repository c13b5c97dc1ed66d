"""The scoring of a night on which only the baseline played, and the candidate's frontend read its turns."""

import dataclasses

from pytest_abgate.diagnose.pairs import Pair, faults_in
from pytest_abgate.diagnose.signs import signs_of
from pytest_abgate.records import Manifest
from pytest_abgate.scoring.cross_check import CrossCheckResult
from pytest_abgate.scoring.paired import baseline_doubts
from pytest_abgate.scoring.protocol import Evidence, Table, TurnsOf
from pytest_abgate.scoring.recorded import Recorded
from pytest_abgate.stats.figures import Domains
from pytest_abgate.stats.scores import Comparison
from pytest_abgate.stats.verdict import State, conversations_for, points
from pytest_abgate.summary import Summary


class Shadow(Recorded):
    """The recorded scoring, but only equivalence over enough conversations shows parity. The baseline has scores."""

    name = "shadow"
    shows_spending = shows_faults = True

    @staticmethod
    def applies_to(manifest: Manifest) -> bool:
        return manifest.players == ("baseline",)

    def judge_pair(self, pair: Pair, turns_of: TurnsOf) -> Pair:
        assert pair.baseline is not None
        turns = turns_of(pair.baseline)
        pair = dataclasses.replace(
            pair,
            sightings={"baseline": faults_in(turns or ()), "candidate": ()},
            signs={"baseline": signs_of(turns or ())},
            damaged=turns is None,
        )
        return super().judge_pair(pair, turns_of)

    def compare(self, rewards: Domains) -> Comparison:
        return super().compare(rewards).only_for("baseline")

    def without_a_new_defect(self, result: CrossCheckResult, evidence: Evidence) -> tuple[State, list[str]]:
        doubts = list(baseline_doubts(evidence, [*self.faults.findings, *self.rules.known_faults]))
        for name, scores in evidence.comparison.domains.items():
            if scores.pass1.baseline == 0:
                doubts.append(f"the baseline is doubtful: it scored 0 throughout {name}")
        shows_parity, reason = result.parity()
        if doubts:
            return "inconclusive", [*doubts, result.agreement()]
        return "parity" if shows_parity else "inconclusive", [reason]

    @staticmethod
    def table(summary: Summary) -> Table:
        header, *rows = Recorded.table(summary)
        scores = {each.domain: each.pass1.baseline for each in summary.per_domain}
        scores["overall"] = summary.overall.pass1.baseline
        assert summary.baseline is not None
        table = [[*header, f"{summary.baseline.name}'s {'pass^1' if summary.binary else 'mean'}"]]
        for row in rows:
            score = scores.get(row[0])
            table.append([*row, "n/a" if score is None else points(score)])
        return table

    def instead_of_a_plan(self) -> str | None:
        needed = conversations_for(self.rules.tolerance)
        parity = f"Parity needs {needed:,} distinct conversations." if needed else "Parity needs a tolerance above 0."
        return f"{len(self.manifest.pairs)} episodes, on the baseline alone. One new defect decides. {parity}"
