"""summary.md, and its use on GitHub Actions as a job's summary page, with annotations."""

import os
from collections.abc import Iterable, Iterator, Sequence

from pytest_abgate.report.content import content_of
from pytest_abgate.report.text import markdown, markdown_code, one_line
from pytest_abgate.verdict.summary import Summary

_LOST_SHOWN = 100
"""The most lost pairs that are listed, since GitHub drops a job summary of over 1 MiB."""

_SHOWN = 10
"""The number of annotations of each level that GitHub shows for one step."""


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {markdown(line)}" for line in lines)


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Write a table whose first row is the header. The first `left` columns are aligned left, and the others right."""
    header, *body = (f"| {' | '.join(map(markdown, row))} |" for row in rows)
    return "\n".join([header, "|---" * left + "|--:" * (len(rows[0]) - left) + "|", *body])


def render(summary: Summary) -> str:
    parts = content_of(summary)
    lost = [f"- {markdown(what)}" + (f"\n  {markdown_code(rerun)}" if rerun else "") for what, rerun in parts.lost]
    if len(lost) > _LOST_SHOWN:
        lost[_LOST_SHOWN:] = [f"- and {len(lost) - _LOST_SHOWN:,} more, listed in summary.json"]
    blocks = [
        f"## {markdown(parts.title)}",
        "  \n".join(markdown(line) for line in (parts.trade_off, parts.subject, *parts.coverage) if line),
        f"**Verdict: {parts.state_in_words}**",
        bullets([*parts.reasons, *(cause for cause, _ in parts.causes)]),
        f"To finish the run: {markdown_code(parts.resume)}" if parts.resume else "",
        *(f"> {markdown(notice)}" for notice in parts.notices),
        *(table(rows) for rows in (parts.table, parts.spending) if rows),
        bullets(parts.details),
    ]
    if parts.findings:
        blocks += ["### Findings", bullets(parts.findings)]
    if parts.meanings:
        blocks += ["### What the faults mean", bullets(parts.meanings)]
    if lost:
        blocks += [f"### {parts.lost_title.capitalize()}", "\n".join(lost)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def annotation(level: str, title: str, message: str) -> str:
    """Write a workflow command for an annotation. It stays on one line, whatever the text holds."""
    data, name = (one_line(each, 1000).replace("%", "%25") for each in (message, title))
    return f"::{level} title={name.replace(':', '%3A').replace(',', '%2C')}::{data}"


def annotations(summary: Summary) -> Iterator[str]:
    verdict = summary.verdict
    if level := {"regression": "warning", "changed": "warning", "incomplete": "error"}.get(verdict.state or ""):
        for line in (verdict.reasons[0], *verdict.causes, *verdict.reasons[1:])[:_SHOWN]:
            yield annotation(level, f"{summary.leg}: {verdict.state}", line)


def publish_on_github(markdown: str, commands: Iterable[str]) -> list[str]:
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
