"""A job's summary page and annotations on GitHub Actions."""

import os
from collections.abc import Iterable, Iterator

from pytest_abgate.report.text import one_line
from pytest_abgate.summary import Summary

_SHOWN = 10
"""The number of annotations of each level that GitHub shows for one step."""


def annotation(level: str, title: str, message: str) -> str:
    """Write a workflow command for an annotation. It stays on one line, whatever the text holds."""
    data, name = (one_line(each, 1000).replace("%", "%25") for each in (message, title))
    return f"::{level} title={name.replace(':', '%3A').replace(',', '%2C')}::{data}"


def annotations(summary: Summary) -> Iterator[str]:
    verdict = summary.verdict
    if level := {"regression": "warning", "changed": "warning", "incomplete": "error"}.get(verdict.state or ""):
        for line in (verdict.reasons[0], *verdict.causes, *verdict.reasons[1:])[:_SHOWN]:
            yield annotation(level, f"{summary.leg}: {verdict.state}", line)


def publish(markdown: str, commands: Iterable[str]) -> list[str]:
    """Append to the job's summary, and return the lines to print. Outside GitHub Actions it does nothing."""
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    lines = list(commands) if path or os.environ.get("GITHUB_ACTIONS") == "true" else []
    try:
        if path:
            with open(path, "a", encoding="utf-8") as page:
                page.write(f"\n{markdown}")
    except OSError as error:
        lines.append(f"abgate: cannot append to GITHUB_STEP_SUMMARY: {error.strerror}")
    return lines
