"""The reports that need no test runner, as files of a run's folder."""

import contextlib

from pytest_abgate.records import Ending
from pytest_abgate.report import html, markdown
from pytest_abgate.report.bug_reports import bug_reports, failures_markdown
from pytest_abgate.report.outcomes import junit_xml
from pytest_abgate.report.summarize import summarize
from pytest_abgate.store.writer import RunWriter
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.run_records import RunRecords
from pytest_abgate.verdict.summary import Summary

JUNIT, HTML, JSON = "junit.xml", "report.html", "summary.json"


def write_summaries(writer: RunWriter, summary: Summary, results: Results) -> None:
    """Write summary.json and summary.md, and failures.md where the run has exact evidence."""
    writer.write_record(writer.path / JSON, summary)
    writer.write(writer.path / "summary.md", markdown.render(summary))
    reports = bug_reports(results)
    if reports is not None:
        writer.write(writer.path / "failures.md", failures_markdown(results.manifest, reports))


def write_all(writer: RunWriter, summary: Summary, results: Results, *, gate: bool) -> None:
    """Write every report without pytest. The users' own tests are carried over from an earlier junit.xml."""
    path = writer.path
    earlier = (path / JUNIT).read_bytes() if (path / JUNIT).exists() else b""
    write_summaries(writer, summary, results)
    writer.write(path / JUNIT, junit_xml(summary, results, earlier, gate=gate))
    writer.write(path / HTML, html.plain_page(summary, results))


def write_interim_reports(writer: RunWriter, results: Results, *, gate: bool) -> None:
    """Write the reports before the cross-check, so that a job which is killed during it still leaves them."""
    with contextlib.suppress(OSError):
        write_all(writer, summarize(results), results, gate=gate)


def withdraw_reports(writer: RunWriter, *, gate: bool) -> None:
    """Replace the reports of the sitting before, so that a resume which is killed does not leave their verdict."""
    (writer.path / JSON).unlink(missing_ok=True)
    records = RunRecords.load(writer)
    records.ending = Ending(reason="a resume began and has not finished: it is still running, or it was killed")
    write_interim_reports(writer, Results(records), gate=gate)
