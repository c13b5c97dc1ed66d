"""Lays a bug report out for a page: texts as they were written, and JSON indented."""

import json
from typing import NamedTuple

from pytest_abgate.records import PairKey
from pytest_abgate.report import failures
from pytest_abgate.results.pairs import Results
from pytest_abgate.wire.json_text import loads

_MOST_DEFECTS, _MOST_PAIRS = 100, 3
_LONGEST_OPEN = 700


class Entry(NamedTuple):
    """One labelled part of a bug report."""

    label: str
    text: str
    is_exact: bool
    """Whether this is the model's own text, in which each space counts."""

    @property
    def is_long(self) -> bool:
        return len(self.text) > _LONGEST_OPEN or (self.text.count("\n") > 14 and not self.is_exact)


class DefectView(NamedTuple):
    """One defect, with its report on each pair and the whole of that as Markdown."""

    heading: str
    pairs: dict[PairKey, list[Entry]]
    markdown: str


def entry(label: str, text: str) -> Entry:
    value = loads(text)
    if isinstance(value, str):
        return Entry(label, value, is_exact=True)
    if not isinstance(value, dict):
        return Entry(label, text, is_exact=False)
    for call in value.get("calls") or ():
        if isinstance(call, dict) and isinstance(call.get("arguments"), str):
            call["arguments"] = loads(call["arguments"]) or call["arguments"]
    lines = [f"{key}: {json.dumps(each, ensure_ascii=False)}" for key, each in value.items()]
    is_short = sum(map(len, lines)) <= _LONGEST_OPEN
    return Entry(
        label, "\n".join(lines) if is_short else json.dumps(value, ensure_ascii=False, indent=2), is_exact=False
    )


def defect_views(results: Results) -> list[DefectView]:
    reports = failures.bug_reports(results) or {}
    views = []
    for heading, by_pair in list(reports.items())[:_MOST_DEFECTS]:
        shown = dict(list(by_pair.items())[:_MOST_PAIRS])
        pairs = {key: [entry(*each) for each in entries] for key, entries in shown.items()}
        views.append(DefectView(heading, pairs, failures.bug_report(results.manifest, heading, shown)))
    return views
