"""The verdict of `abgate replay`. It rests on faults alone, since no episode is played."""

from collections.abc import Collection, Sequence

from pytest_abgate.diagnose.catalogue import FaultCatalogue
from pytest_abgate.diagnose.signs import Signs, signs_of
from pytest_abgate.records import ROLES, Record, Replayed, Role, Turn
from pytest_abgate.results.summarize import replay_summary
from pytest_abgate.scoring.faults import fault_findings, faults_seen
from pytest_abgate.scoring.unmeasured import broken_reference
from pytest_abgate.stats.faults import ANY, excess_faults
from pytest_abgate.stats.verdict import State, describe_excess
from pytest_abgate.summary import ReplaySummary, VerdictSummary

_ALPHA = 0.05
"""The rate of false alarms. Faults are the only route to a regression here, so their test has all of it."""


class ReplayReport(Record):
    """The result of `abgate replay`: its verdict, each arm's faults, and how many answers changed."""

    verdict: VerdictSummary
    faults: dict[Role, dict[str, int]]
    replay: ReplaySummary | None


def replay_report(
    answers: Sequence[tuple[Replayed, Replayed]],
    catalogue: FaultCatalogue,
    known_faults: Collection[str],
    uses: Collection[str],
) -> ReplayReport:
    """Judge both arms' answers to the replayed requests. `uses` holds the candidate's keys that advice may name."""
    faults = faults_seen((), answers, lambda name: catalogue.advice(name, uses))
    ignored = [*catalogue.findings, *known_faults]
    excess = excess_faults(faults.by_task["baseline"], faults.by_task["candidate"], ignored, _ALPHA)
    named = [each.fault for each in excess if each.fault != ANY]
    state: State = "regression" if excess else "inconclusive"
    reasons = [describe_excess(each) for each in excess]
    gaps = list(broken_reference("baseline", [_signs(control) for control, _ in answers], "replayed requests"))
    tasks = len({control.key.task_key for control, _ in answers})
    if gaps:
        state, reasons = "incomplete", [*gaps, *reasons]
    elif 0.5**tasks > _ALPHA:
        reasons.append(f"{tasks} task(s) are too few to rule out chance, so read the faults above")
    if state == "inconclusive":
        counts = {role: sum(faults.totals(role).values()) for role in ROLES}
        seen = f"in {len(answers)} requests, the candidate has {counts['candidate']} fault(s)"
        reasons.insert(0, f"{seen} and the control {counts['baseline']}; no regression found")
    verdict = VerdictSummary(
        state=state,
        reasons=tuple(reasons),
        causes=tuple(faults.example(name).sentence for name in named),
        cause_names=tuple(named),
        findings=tuple(fault_findings(faults, explained=named)),
    )
    return ReplayReport(
        verdict=verdict, faults={role: faults.totals(role) for role in ROLES}, replay=replay_summary(answers)
    )


def _signs(answer: Replayed) -> Signs:
    error = None if answer.reply else next((fault.detail for fault in answer.faults), "no reply")
    return signs_of([Turn(reply=answer.reply, error=error, faults=answer.faults)])
