"""The summary as lines for a terminal, in the page's order: the verdict, each cause once, and the figures."""

from collections.abc import Iterator

from pytest_abgate.report.content import ReportContent, content_of
from pytest_abgate.report.tables import says_something
from pytest_abgate.report.text import columns, one_line
from pytest_abgate.verdict.summary import Summary

Line = tuple[str, str | None]
"""A line's text, and its colour."""
_LOST_SHOWN = 40
_COLOURS = {"regression": "yellow", "changed": "yellow", "incomplete": "red", "parity": "green"}


def lines(summary: Summary, *, verbose: bool) -> list[Line]:
    """Lay the summary out. `verbose` adds each lost pair, the minor details, and figures that say nothing."""
    parts = content_of(summary)
    verdict = (f"verdict: {parts.state_in_words}", _COLOURS.get(parts.state))
    every: list[Line] = [(line, None) for line in (parts.subject, parts.trade_off) if line]
    every += [verdict, *((line, None) for line in _explanation(parts))]
    every += [(notice, "yellow") for notice in parts.notices]
    every += [(line, None) for line in _figures(parts, verbose=verbose)]
    if verbose:
        every += [(line, None) for line in _lost(parts)]
    return [(one_line(text), colour) for text, colour in every]


def _explanation(parts: ReportContent) -> Iterator[str]:
    yield from (f"  {reason}" for reason in parts.reasons)
    yield from _with_reruns(parts.causes)
    yield from parts.coverage
    yield from (f"finding: {finding}" for finding in parts.findings)


def _figures(parts: ReportContent, *, verbose: bool) -> Iterator[str]:
    spent = [row for row in parts.spending if verbose or says_something(row)]
    for table in (parts.table, spent):
        if table[1:]:
            yield from ("", *columns(table))
    yield ""
    yield from (line for line in parts.details if verbose or line not in parts.minor_details)


def _lost(parts: ReportContent) -> Iterator[str]:
    if parts.lost:
        yield from ("", f"{parts.lost_title}:", *_with_reruns(parts.lost[:_LOST_SHOWN]))
    if more := parts.lost[_LOST_SHOWN:]:
        yield f"  and {len(more):,} more, listed in summary.json"


def _with_reruns(entries: list[tuple[str, str]]) -> Iterator[str]:
    for description, rerun in entries:
        yield f"  {description}"
        if rerun:
            yield f"    {rerun}"
