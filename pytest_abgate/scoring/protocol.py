"""What a scoring answers: a pair's outcome, the verdict, its table and its explanation."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from pytest_abgate.diagnose.catalogue import catalogue_of
from pytest_abgate.diagnose.pairs import Pair, diagnose, diagnose_alone, without_detail
from pytest_abgate.errors import InputError
from pytest_abgate.records import Episode, Manifest, PairKey, Role, Transcript, Turn, TurnDetail
from pytest_abgate.scoring.defects import DefectGroup, DefectStatus
from pytest_abgate.scoring.explanation import explain_conversation
from pytest_abgate.scoring.faults import FaultsSeen
from pytest_abgate.stats.figures import Domains
from pytest_abgate.stats.scores import Comparison, score
from pytest_abgate.summary import Summary, VerdictSummary

TurnsOf = Callable[[Episode], Sequence[Turn] | None]
"""Gives an episode's turns, or None if its transcript cannot be read."""
Table = list[list[str]]
"""Rows of cells, of which the first row is the header."""
BugReports = dict[str, dict[PairKey, list[tuple[str, str]]]]
"""For each group of failures, by its title: each pair's report, as labelled texts."""


class Details(Protocol):
    """Reads from a run's folder what only the explanation of a single pair needs."""

    def transcript(self, role: Role, key: PairKey) -> Transcript: ...

    @property
    def details_of(self) -> Callable[[PairKey], list[TurnDetail]]: ...


@dataclass(frozen=True)
class Evidence:
    """Everything that a verdict can rest on."""

    pairs: Sequence[Pair]
    comparison: Comparison
    faults: FaultsSeen
    gaps: Sequence[str]
    """The reasons why the run is incomplete."""
    stopped_after: int | None = None
    """The number of tasks that an early stop needed."""


class Scoring:
    """One way of judging a run. A subclass gives the verdict and the table, and changes the rest where it has to."""

    name: ClassVar[str]
    shows_spending: ClassVar[bool] = True
    """Whether reports show the table of tokens, latency and cost."""
    shows_faults: ClassVar[bool] = True
    shows_differences: ClassVar[bool] = True
    """Whether reports chart the differences in score, with their intervals."""
    done: ClassVar[str] = "scored"
    """What reports call a pair that has a result."""
    across_runs: ClassVar[str | None] = None
    """A notice for the reader when the two arms come from different runs."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.rules = manifest.rules
        self.faults = catalogue_of(manifest.rules)

    @staticmethod
    def applies_to(manifest: Manifest) -> bool:
        """Whether a run with this manifest is judged in this way."""
        raise NotImplementedError

    def judge(self, baseline: Episode | None, candidate: Episode, turns_of: TurnsOf) -> Pair:
        """The outcome of a pair whose episodes are all scored, and its cause if it is lost."""
        baseline_turns, candidate_turns = turns_of(baseline) if baseline else (), turns_of(candidate)
        if baseline_turns is None or candidate_turns is None:
            return without_detail(baseline, candidate)
        if baseline is None:
            return diagnose_alone(candidate, candidate_turns)
        harmless = [name for name, fault in self.faults.items() if fault.harmless_to_scores]
        return diagnose(baseline, candidate, (baseline_turns, candidate_turns), harmless)

    def judge_pair(self, pair: Pair, turns_of: TurnsOf) -> Pair:
        """Judge a pair that is complete. So far it holds only its episodes and its cross-check."""
        assert pair.candidate is not None
        return dataclasses.replace(self.judge(pair.baseline, pair.candidate, turns_of), check=pair.check)

    def compare(self, rewards: Domains) -> Comparison:
        """The figures of both arms."""
        return score(rewards, self.rules.trials, pooled=self.rules.pools_domains)

    def verdict(self, evidence: Evidence) -> VerdictSummary:
        """The verdict on a whole run, before the candidate is held against its floors."""
        raise NotImplementedError

    def candidate_scores(self, evidence: Evidence) -> dict[str, float | None]:
        """The figure of each domain that `min_score` is a floor under."""
        return {name: scores.pass1.candidate for name, scores in evidence.comparison.domains.items()}

    def fault_counts(self, evidence: Evidence, role: Role) -> dict[str, int]:
        """How often an arm showed each fault."""
        return evidence.faults.totals(role)

    def own_figures(self, evidence: Evidence) -> dict[str, Any]:
        """The keys of the summary that only this scoring fills."""
        return {}

    @staticmethod
    def table(summary: Summary) -> Table:
        """The main table of every report."""
        raise NotImplementedError

    @staticmethod
    def legend(summary: Summary) -> dict[str, str]:
        """What this scoring's outcomes mean, where that is not who passed."""
        return {}

    def headline(self, pair: Pair) -> str | None:
        """One line on a judged pair, where that is not its rewards."""
        return None

    def status(self, pair: Pair) -> str | None:
        """A word for the pair that says more than its outcome does, where this scoring has such words."""
        return None

    def explanation(self, pair: Pair, details: Details) -> list[str]:
        """Lines that say where the arms parted, and what each lost its reward to. They are not escaped yet."""
        return explain_conversation(pair, self.manifest, self.advice)

    def case_report(self, pair: Pair, details: Details) -> list[tuple[str, str]]:
        """A pair's explanation as labelled texts, where this scoring has those."""
        return []

    def bug_reports(self, pairs: Sequence[Pair], details: Details) -> BugReports | None:
        """Each proven failure in full, grouped under headings. None where this scoring proves none."""
        return None

    def defects(self, pairs: Sequence[Pair]) -> list[DefectGroup] | None:
        """The distinct defects that are proven, or None where this scoring has no exact evidence."""
        return None

    @property
    def failing_statuses(self) -> tuple[DefectStatus, ...]:
        """The statuses of the defects that make a regression."""
        return ("new", "shared") if self.rules.strict else ("new",)

    def advice(self, fault: str) -> str | None:
        """What to check on this run's candidate, or None if `fault` is no fault's name."""
        return self.faults.advice(fault, self.manifest.candidate.uses)

    def instead_of_a_plan(self) -> str | None:
        """What `abgate plan` says in place of a table of sizes, or None where a larger leg would detect more."""
        raise InputError("plan is for the paired scores of two arms, and this leg has none.")
