"""The reports that need no test runner, as files of a run's folder."""

import contextlib

from pytest_abgate.report import failures, html, junit, markdown
from pytest_abgate.results.pairs import Results
from pytest_abgate.results.summarize import summarize
from pytest_abgate.store.writer import RunWriter
from pytest_abgate.summary import Summary

JUNIT, HTML, JSON = "junit.xml", "report.html", "summary.json"


def write_summaries(writer: RunWriter, summary: Summary, results: Results) -> None:
    """Write summary.json and summary.md, and failures.md where the scoring has bug reports."""
    writer.write_record(writer.path / JSON, summary)
    writer.write(writer.path / "summary.md", markdown.render(summary))
    reports = results.scoring.bug_reports(results.pairs(), results.records)
    if reports is not None:
        writer.write(writer.path / "failures.md", failures.render(results.manifest, reports))


def write_all(writer: RunWriter, summary: Summary, results: Results, *, gate: bool) -> None:
    """Write every report without pytest. The users' own tests are carried over from an earlier junit.xml."""
    path = writer.path
    earlier = (path / JUNIT).read_bytes() if (path / JUNIT).exists() else b""
    write_summaries(writer, summary, results)
    writer.write(path / JUNIT, junit.render(summary, results, earlier, gate=gate))
    writer.write(path / HTML, html.plain_page(summary, results))


def write_interim_reports(writer: RunWriter, results: Results, *, gate: bool) -> None:
    """Write the reports before the cross-check, so that a job which is killed during it still leaves them."""
    with contextlib.suppress(OSError):
        write_all(writer, summarize(results), results, gate=gate)
