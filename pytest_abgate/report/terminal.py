"""The summary as lines for a terminal. The verdict comes last, where the eye lands."""

from collections.abc import Iterator

from pytest_abgate.report.content import content_of
from pytest_abgate.report.text import columns, one_line
from pytest_abgate.summary import Summary

Line = tuple[str, str | None]
"""A line's text, and its colour."""
_LOST_SHOWN = 40
_COLOURS = {"regression": "yellow", "incomplete": "red", "parity": "green"}


def _lines(summary: Summary) -> Iterator[Line]:
    parts = content_of(summary)
    yield from ((line, None) for line in parts.coverage)
    if parts.lost:
        yield f"{parts.lost_title}:", None
        for description, rerun in parts.lost[:_LOST_SHOWN]:
            yield f"  {description}", None
            if rerun:
                yield f"    {rerun}", None
        if more := parts.lost[_LOST_SHOWN:]:
            yield f"  and {len(more):,} more, listed in summary.json", None
        yield "", None
    yield from ((notice, "yellow") for notice in parts.notices)
    for table in filter(None, (parts.table, parts.spending)):
        yield from ((line, None) for line in ("", *columns(table)))
    yield from ((line, None) for line in ("", *parts.details))
    yield from ((f"finding: {finding}", None) for finding in parts.findings)
    yield "", None
    yield f"verdict: {parts.state_in_words}", _COLOURS.get(parts.state)
    yield from ((f"  {line}", None) for line in parts.reasons)


def lines(summary: Summary) -> list[Line]:
    return [(one_line(text), colour) for text, colour in _lines(summary)]
