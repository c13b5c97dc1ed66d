"""summary.md, which is also fit for a CI job's summary page."""

from collections.abc import Iterable

from pytest_abgate.report.outline import outline
from pytest_abgate.report.summary import Summary
from pytest_abgate.report.text import markdown, markdown_code


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {markdown(line)}" for line in lines)


def render(summary: Summary) -> str:
    parts = outline(summary)
    header, *rows = (f"| {' | '.join(map(markdown, row))} |" for row in parts.table)
    lost = [f"- {markdown(what)}" + (f"\n  {markdown_code(rerun)}" if rerun else "") for what, rerun in parts.lost]
    blocks = [
        f"## {markdown(parts.title)}",
        f"**Verdict: {parts.state}**",
        _bullets(parts.reasons),
        *(f"> {markdown(notice)}" for notice in parts.notices),
        "  \n".join(map(markdown, parts.coverage)),
        "\n".join([header, "|---" + "|--:" * (len(parts.table[0]) - 1) + "|", *rows]),
        _bullets(parts.details),
        *(["### Findings", _bullets(parts.findings)] if parts.findings else []),
        *(["### Lost pairs", "\n".join(lost)] if lost else []),
    ]
    return "\n\n".join(blocks) + "\n"
