"""failures.md: a bug report for each defect that is proven, grouped by cause."""

from collections.abc import Mapping, Sequence

from pytest_abgate.records import Manifest, PairKey
from pytest_abgate.report.text import markdown, markdown_code
from pytest_abgate.scoring.protocol import BugReports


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
