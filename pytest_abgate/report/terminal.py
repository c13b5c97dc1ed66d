"""The summary as lines for a terminal: the verdict, its cause, one table and the next command. `-v` adds the rest."""

from collections.abc import Iterable, Iterator

from pytest_abgate.errors import counted
from pytest_abgate.report.content import ReportContent, content_of
from pytest_abgate.report.findings import ENGINE_MAY_BE_BROKEN
from pytest_abgate.report.tables import shortened
from pytest_abgate.report.text import columns, one_line
from pytest_abgate.verdict.summary import Summary

Line = tuple[str, str | None]
"""A line's text, and its colour."""
_MOST_LINES = 20
"""With the plugin's title, the reports' folder and one more command, that fills a screen of 24 lines."""
_REASONS, _CAUSES, _COVERAGE, _NOTICES = 3, 2, 3, 2
_REASONS_WITHOUT_A_CAUSE = 5
_LOST_SHOWN = 40
_COLOURS = {"regression": "yellow", "changed": "yellow", "incomplete": "red", "parity": "green"}


def lines(summary: Summary, *, verbose: bool) -> list[Line]:
    parts = content_of(summary)
    every: list[Line] = [(line, None) for line in (parts.subject, parts.trade_off) if line]
    every.append((f"verdict: {parts.state_in_words}", _COLOURS.get(parts.state)))
    every += _everything(parts) if verbose else _in_brief(parts, summary, _MOST_LINES - len(every))
    return [(one_line(text), colour) for text, colour in every]


def _plain(texts: Iterable[str]) -> list[Line]:
    return [(text, None) for text in texts]


def _everything(parts: ReportContent) -> list[Line]:
    explanation = [*(f"  {reason}" for reason in parts.reasons), *_with_reruns(parts.causes), *parts.coverage]
    explanation += [f"finding: {finding}" for finding in parts.findings]
    tables = [line for table in (parts.table, parts.spending) if table[1:] for line in ("", *columns(table))]
    notices: list[Line] = [(notice, "yellow") for notice in parts.notices]
    return [*_plain(explanation), *notices, *_plain([*tables, "", *parts.details, *_lost(parts), *_to_finish(parts)])]


def _in_brief(parts: ReportContent, summary: Summary, room: int) -> list[Line]:
    """Fit the summary into so many lines. The last says what was left out."""
    causes, notices = parts.causes[:_CAUSES], parts.notices[:_NOTICES]
    reasons = parts.reasons[: _REASONS if causes else _REASONS_WITHOUT_A_CAUSE]
    is_whole = summary.coverage is None or summary.coverage.scored == summary.coverage.pairs
    coverage = [] if is_whole else parts.coverage[:_COVERAGE]
    hints = [each for each in parts.findings if ENGINE_MAY_BE_BROKEN in each]
    if coverage or hints:
        causes = causes[:1]
    top = _plain([*(f"  {reason}" for reason in reasons), *_with_reruns(causes), *coverage])
    top += [(notice, "yellow") for notice in notices]
    next_steps = [*hints, *_to_finish(parts)]
    table = shortened(parts.table, room - len(top) - len(next_steps) - 2)
    left_out = {
        "more reason": len(parts.reasons) - len(reasons),
        "more cause": len(parts.causes) - len(causes),
        "more notice": len(parts.notices) - len(notices),
        "finding": len(parts.findings) - len(hints),
    }
    more = [counted(count, noun) for noun, count in left_out.items() if count]
    last = f"-v and the page have {', '.join(more)}{' and ' * bool(more)}all the figures"
    return [*top, *_plain([*(("", *columns(table)) if table[1:] else ()), last, *next_steps])]


def _to_finish(parts: ReportContent) -> list[str]:
    return [f"to finish the run: {parts.resume}"] if parts.resume else []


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
