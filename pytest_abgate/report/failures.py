"""failures.md: a bug report for each defect that is proven, grouped by cause."""

from collections.abc import Mapping, Sequence

from pytest_abgate.records import Manifest, PairKey
from pytest_abgate.report import case_reports, turn_reports
from pytest_abgate.report.case_reports import BugReports
from pytest_abgate.report.text import markdown, markdown_code
from pytest_abgate.results.pairs import Results


def bug_reports(results: Results) -> BugReports | None:
    """Each defect in full, under its heading, or None for a run without exact evidence."""
    if (ledger := results.ledger()) is None:
        return None
    if results.manifest.rules.cross_check:
        return turn_reports.bug_reports(ledger, results.records)
    return case_reports.of_defects(ledger.defects, results.pairs(), results.records)


def render(manifest: Manifest, reports: BugReports) -> str:
    blocks = [f"# {markdown(manifest.leg)}: failures", *(f"> {markdown(notice)}" for notice in manifest.notices)]
    blocks += [bug_report(manifest, heading, by_pair) for heading, by_pair in reports.items()]
    return "\n\n".join(blocks) + "\n"


def bug_report(manifest: Manifest, heading: str, by_pair: Mapping[PairKey, Sequence[tuple[str, str]]]) -> str:
    blocks = [f"## {markdown(heading)}"]
    for key, entries in by_pair.items():
        blocks.append(f"### {markdown(str(key))}")
        rerun = [("rerun", manifest.rerun_command(key))] if manifest.rerun else []
        blocks.append("\n".join(f"- {markdown(label)}: {markdown_code(text)}" for label, text in (*entries, *rerun)))
    return "\n\n".join(blocks)
