"""summary.md, which is also fit for a CI job's summary page."""

from collections.abc import Iterable, Sequence

from pytest_abgate.report.content import content_of
from pytest_abgate.report.text import markdown, markdown_code
from pytest_abgate.summary import Summary

_LOST_SHOWN = 100
"""The most lost pairs that are listed, since GitHub drops a job summary of over 1 MiB."""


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
    return "\n\n".join(blocks) + "\n"
