"""The reports that need no test runner, as files of a run's folder."""

from pytest_abgate.report import failures, markdown
from pytest_abgate.results.pairs import Results
from pytest_abgate.store.writer import RunWriter
from pytest_abgate.summary import Summary

JUNIT, HTML, JSON = "junit.xml", "report.html", "summary.json"


def write_summaries(writer: RunWriter, summary: Summary, results: Results) -> None:
    """Write summary.json and summary.md, and failures.md where the scoring has bug reports."""
    writer.write_record(writer.path / JSON, summary)
    writer.write(writer.path / "summary.md", markdown.render(summary))
    reports = results.scoring.bug_reports(results.pairs(), results.records.transcript)
    if reports is not None:
        writer.write(writer.path / "failures.md", failures.render(results.manifest, reports))
