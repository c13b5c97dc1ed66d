"""The result of `abgate replay`: faults alone, since no episode is played."""

from collections.abc import Collection, Iterator, Sequence

from pytest_abgate.records import ROLES, Record, Replayed, Role
from pytest_abgate.report.faults import tally
from pytest_abgate.report.summarize import fault_findings, replay_summary
from pytest_abgate.report.summary import ReplaySummary, VerdictSummary
from pytest_abgate.report.text import columns
from pytest_abgate.stats.faults import ANY, excess_faults
from pytest_abgate.stats.verdict import State, describe_excess

_ALPHA = 0.05
"""Faults are the only route to a regression here, so they have the whole of it."""


class ReplayReport(Record):
    verdict: VerdictSummary
    faults: dict[Role, dict[str, int]]
    replay: ReplaySummary | None


def replay_report(
    answers: Sequence[tuple[Replayed, Replayed]], known_faults: Collection[str], uses: Collection[str]
) -> ReplayReport:
    faults = tally((), answers, uses)
    excess = excess_faults(faults.by_task["baseline"], faults.by_task["candidate"], known_faults, _ALPHA)
    named = [each.fault for each in excess if each.fault != ANY]
    state: State = "regression" if excess else "inconclusive"
    reasons = [describe_excess(each) for each in excess]
    if 2 * (refused := sum(control.reply is None for control, _ in answers)) > len(answers):
        state = "incomplete"
        reasons.insert(0, f"the baseline failed {refused} of the {len(answers)} requests that it once answered")
    elif 0.5 ** (tasks := len({control.key.task_key for control, _ in answers})) > _ALPHA:
        reasons.append(f"{tasks} task(s) are too few to rule out chance, so read the faults above")
    calm = f"no regression found: in {len(answers)} requests, the candidate has no more faults than chance explains"
    verdict = VerdictSummary(
        state=state,
        reasons=tuple(reasons or [calm]),
        causes=tuple(map(faults.example, named)),
        findings=tuple(fault_findings(faults, explained=named)),
    )
    return ReplayReport(
        verdict=verdict, faults={role: faults.totals(role) for role in ROLES}, replay=replay_summary(answers)
    )


def lines(report: ReplayReport) -> Iterator[str]:
    names = sorted({name for counts in report.faults.values() for name in counts})
    rows = [[name, *(str(report.faults[role].get(name, 0)) for role in ROLES)] for name in names]
    if report.replay:
        rows.append(["calls other than the recorded ones", *(str(report.replay.changed[role]) for role in ROLES)])
    yield from columns([["", "baseline (the control)", "candidate"], *rows])
    yield from (f"finding: {finding}" for finding in report.verdict.findings)
    yield f"verdict: {report.verdict.state}"
    yield from (f"  {line}" for line in (*report.verdict.reasons, *report.verdict.causes))
