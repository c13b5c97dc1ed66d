"""The usual scoring: two arms' rewards and faults on the same tasks, with a test for chance."""

from collections.abc import Collection, Iterator, Sequence

from pytest_abgate.records import Manifest
from pytest_abgate.scoring.cause_lines import CauseLine, cause_fields
from pytest_abgate.scoring.faults import fault_findings, loss_causes
from pytest_abgate.scoring.protocol import Evidence, Scoring, Table
from pytest_abgate.scoring.score_table import score_table
from pytest_abgate.stats.faults import ANY, Excess, excess_faults
from pytest_abgate.stats.figures import Figure
from pytest_abgate.stats.verdict import Verdict, all_zero_gap, decide, interval, points
from pytest_abgate.summary import Figures, Summary, VerdictSummary


class Paired(Scoring):
    """The scoring in which a regression is a drop in score, or an excess of faults, that chance does not explain."""

    name = "paired"

    @staticmethod
    def applies_to(manifest: Manifest) -> bool:
        return manifest.baseline is not None

    def verdict(self, evidence: Evidence) -> VerdictSummary:
        comparison, faults = evidence.comparison, evidence.faults
        ignored = self.ignored_faults(evidence)
        excess = excess_faults(faults.by_task["baseline"], faults.by_task["candidate"], ignored)
        verdict = decide(
            comparison,
            self.rules.tolerance,
            faults=excess,
            gaps=evidence.gaps,
            doubts=list(baseline_doubts(evidence, ignored)),
            stopped_after=evidence.stopped_after,
        )
        verdict = self.reconsider(verdict, evidence)
        causes = self.causes(evidence, excess)
        findings = [*verdict.findings, *fault_findings(faults, explained=[each.name for each in causes])]
        for each in excess_faults(faults.by_task["candidate"], faults.by_task["baseline"], ignored):
            name = "faults" if each.fault == ANY else each.fault
            findings.append(f"the baseline has significantly more {name}: {each.candidate} against {each.baseline}")
        if comparison.all_zero and not all_zero_gap(comparison, self.rules.all_zero_from):
            findings.append("both arms scored 0 throughout, so the scores show nothing")
        return VerdictSummary(
            state=verdict.state,
            reasons=verdict.reasons,
            **cause_fields(causes, self.manifest),
            findings=tuple(findings),
            p=comparison.p if comparison.overall.tasks else None,
            bare_rule=verdict.bare_rule,
        )

    def causes(self, evidence: Evidence, excess: Sequence[Excess]) -> list[CauseLine]:
        """The causes of the losses, and then the other faults of which the candidate has significantly more."""
        losses = list(loss_causes(evidence.pairs, self.advice))
        named = {ANY, *(each.name for each in losses)}
        return [*losses, *(evidence.faults.example(each.fault) for each in excess if each.fault not in named)]

    def ignored_faults(self, evidence: Evidence) -> list[str]:
        """The faults whose counts decide nothing."""
        return [*self.faults.findings, *self.rules.known_faults]

    def reconsider(self, verdict: Verdict, evidence: Evidence) -> Verdict:
        """Let evidence other than the statistics change the verdict."""
        return verdict

    @staticmethod
    def table(summary: Summary) -> Table:
        return score_table(summary, ["delta", "95% interval", "tasks won/lost"], _both_arms, _won_and_lost)

    def instead_of_a_plan(self) -> str | None:
        return None


def baseline_doubts(evidence: Evidence, ignored: Collection[str]) -> Iterator[str]:
    """Yield the reasons why it proves little that the candidate matches this baseline."""
    tasks = evidence.comparison.overall.tasks
    deciding = {name: each for name, each in evidence.faults.by_task["baseline"].items() if name not in ignored}
    faulty = set().union(*deciding.values())
    if 2 * len(faulty) > tasks:
        commonest = max(deciding, key=lambda name: len(deciding[name]))
        yield f"the baseline is doubtful: it has faults on {len(faulty)} of {tasks} tasks, most often {commonest}"
    unread = {pair.key.task_key for pair in evidence.pairs if pair.damaged}
    if 2 * len(unread) > tasks:
        yield f"the faults of {len(unread)} of {tasks} tasks are unknown, since transcripts are missing or damaged"


def _both_arms(figure: Figure) -> list[str]:
    if figure.baseline is None or figure.candidate is None or figure.delta is None:
        return ["n/a"] * 4
    return [points(figure.baseline), points(figure.candidate), f"{figure.delta * 100:+.1f}", interval(figure)]


def _won_and_lost(domain: str, figures: Figures) -> str:
    return "unknown" if figures.wins is None else f"{figures.wins}/{figures.losses}"
