"""failures.md: a bug report for each defect that is proven, grouped by cause."""

from pytest_abgate.records import Manifest
from pytest_abgate.report.text import markdown, markdown_code
from pytest_abgate.scoring.protocol import BugReports


def render(manifest: Manifest, reports: BugReports) -> str:
    blocks = [f"# {markdown(manifest.leg)}: failures", *(f"> {markdown(notice)}" for notice in manifest.notices)]
    for heading, by_pair in reports.items():
        blocks.append(f"## {markdown(heading)}")
        for key, entries in by_pair.items():
            blocks.append(f"### {markdown(str(key))}")
            rerun = [("rerun", manifest.rerun_command(key))] if manifest.rerun else []
            blocks.append("\n".join(f"- {markdown(label)}: {markdown_code(text)}" for label, text in entries + rerun))
    return "\n\n".join(blocks) + "\n"
