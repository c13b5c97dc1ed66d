"""summary.md, which is also fit for a CI job's summary page."""

from collections.abc import Iterable, Sequence

from pytest_abgate.report.content import content_of
from pytest_abgate.report.text import markdown, markdown_code
from pytest_abgate.summary import Summary

_LOST_SHOWN = 100
"""GitHub drops a job summary of over 1 MiB."""


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {markdown(line)}" for line in lines)


def table(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    header, *body = (f"| {' | '.join(map(markdown, row))} |" for row in rows)
    return "\n".join([header, "|---" * left + "|--:" * (len(rows[0]) - left) + "|", *body])


def render(summary: Summary) -> str:
    parts = content_of(summary)
    lost = [f"- {markdown(what)}" + (f"\n  {markdown_code(rerun)}" if rerun else "") for what, rerun in parts.lost]
    lost[_LOST_SHOWN:] = [f"- and {len(lost) - _LOST_SHOWN:,} more, listed in summary.json"] * (len(lost) > _LOST_SHOWN)
    blocks = [
        f"## {markdown(parts.title)}",
        "  \n".join(map(markdown, parts.coverage)),
        f"**Verdict: {parts.state}**",
        bullets(parts.reasons),
        *(f"> {markdown(notice)}" for notice in parts.notices),
        *map(table, filter(None, (parts.table, parts.spending))),
        bullets(parts.details),
        *(["### Findings", bullets(parts.findings)] if parts.findings else []),
        *(["### What the faults mean", bullets(parts.meanings)] if parts.meanings else []),
        *(["### Lost pairs", "\n".join(lost)] if lost else []),
    ]
    return "\n\n".join(blocks) + "\n"
