"""The result of `abgate replay`, as lines for a terminal."""

from collections.abc import Iterator

from pytest_abgate.records import ROLES
from pytest_abgate.report.text import columns
from pytest_abgate.results.replay import ReplayReport


def lines(report: ReplayReport) -> Iterator[str]:
    names = sorted({name for counts in report.faults.values() for name in counts})
    rows = [[name, *(str(report.faults[role].get(name, 0)) for role in ROLES)] for name in names]
    if report.replay:
        rows.append(["calls other than the recorded ones", *(str(report.replay.changed[role]) for role in ROLES)])
    yield from columns([["", "baseline (the control)", "candidate"], *rows])
    yield from (f"finding: {finding}" for finding in report.verdict.findings)
    yield f"verdict: {report.verdict.state}"
    yield from (f"  {line}" for line in (*report.verdict.reasons, *report.verdict.causes))
