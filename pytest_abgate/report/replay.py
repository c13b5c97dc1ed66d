"""The result of `abgate replay`. It rests on faults alone, since no episode is played."""

from collections.abc import Iterator

from pytest_abgate.errors import counted
from pytest_abgate.judge.turns import Signs, signs_of
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.manifest import known_entries
from pytest_abgate.records import ROLES, Record, Replayed, Role, Turn
from pytest_abgate.report.findings import fault_example, fault_findings
from pytest_abgate.report.summarize import replay_summary
from pytest_abgate.report.text import columns
from pytest_abgate.report.verdict import describe_gap
from pytest_abgate.stats.significance import ANY, excess_faults
from pytest_abgate.verdict.doubts import broken_reference
from pytest_abgate.verdict.faults import Answers, faults_seen
from pytest_abgate.verdict.known import accepts_a_count
from pytest_abgate.verdict.scores import State, describe_excess
from pytest_abgate.verdict.summary import ReplaySummary, VerdictSummary

_ALPHA = 0.05
"""The rate of false alarms. Faults are the only route to a regression here, so their test has all of it."""


class ReplayReport(Record):
    """The result of `abgate replay`: its verdict, each arm's faults, and how many answers changed."""

    verdict: VerdictSummary
    faults: dict[Role, dict[str, int]]
    replay: ReplaySummary | None


def replay_report(answers: Answers, plan: LegPlan) -> ReplayReport:
    """Judge both arms' answers to the replayed requests."""

    def advice(fault: str) -> str | None:
        return plan.faults.advice(fault, plan.arms["candidate"].uses)

    faults, entries = faults_seen((), answers, plan.leg.known_faults), known_entries(plan)
    known = [name for name, n in faults.totals("candidate").items() if accepts_a_count(entries, name, n, len(answers))]
    ignored = [*plan.faults.findings, *plan.leg.known_faults, *known]
    excess = excess_faults(faults.by_task["baseline"], faults.by_task["candidate"], ignored, _ALPHA)
    named = [each.fault for each in excess if each.fault != ANY]
    state: State = "regression" if excess else "inconclusive"
    reasons = [describe_excess(each) for each in excess]
    gaps = list(broken_reference("baseline", [_signs(control) for control, _ in answers]))
    tasks = len({control.key.task_key for control, _ in answers})
    if gaps:
        state, reasons = "incomplete", [*(describe_gap(each, "replayed requests") for each in gaps), *reasons]
    elif 0.5**tasks > _ALPHA:
        reasons.append(f"chance cannot be ruled out on {counted(tasks, 'task')}, so read the faults above")
    if state == "inconclusive":
        counts = {role: sum(faults.totals(role).values()) for role in ROLES}
        seen = f"in {len(answers)} requests, the candidate has {counted(counts['candidate'], 'fault')}"
        reasons.insert(0, f"{seen} and the control {counts['baseline']}; no regression found")
    verdict = VerdictSummary(
        state=state,
        reasons=tuple(reasons),
        causes=tuple(fault_example(faults, name, advice).sentence for name in named),
        cause_names=tuple(named),
        findings=tuple(fault_findings(faults, named, advice)),
    )
    totals = {role: faults.totals(role) for role in ROLES}
    return ReplayReport(verdict=verdict, faults=totals, replay=replay_summary(answers))


def _signs(answer: Replayed) -> Signs:
    error = None if answer.reply else next((fault.detail for fault in answer.faults), "no reply")
    return signs_of([Turn(reply=answer.reply, error=error, faults=answer.faults)])


def lines(report: ReplayReport) -> Iterator[str]:
    names = sorted({name for counts in report.faults.values() for name in counts})
    rows = [[name, *(str(report.faults[role].get(name, 0)) for role in ROLES)] for name in names]
    if report.replay:
        rows.append(["calls other than the recorded ones", *(str(report.replay.changed[role]) for role in ROLES)])
    yield from columns([["", "baseline (the control)", "candidate"], *rows])
    yield from (f"finding: {finding}" for finding in report.verdict.findings)
    yield f"verdict: {report.verdict.state}"
    yield from (f"  {line}" for line in (*report.verdict.reasons, *report.verdict.causes))
