"""The HTML report, as a fragment for pytest-html's page or for a plain one. Its markup is in templates/."""

import base64
import difflib
import functools
import gzip
import itertools
import json
import re
import urllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from pytest_abgate.errors import counted
from pytest_abgate.json_text import arguments_of
from pytest_abgate.records import Call, PairKey, Turn, slug
from pytest_abgate.report import charts
from pytest_abgate.report import pair as pair_view
from pytest_abgate.report.bug_reports import bug_report, bug_reports, check_reports
from pytest_abgate.report.content import content_of
from pytest_abgate.report.entries import EntryView, entry_views
from pytest_abgate.report.pair import case_report
from pytest_abgate.report.text import one_line, printable
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.pairs import Pair
from pytest_abgate.verdict.summary import Summary

_PLAIN_BYTES, _PLAIN_PAIRS = 6_000_000, 600
"""Lost pairs stand in the page as text up to here, so that a search finds them. The rest are compressed."""
_ALL_BYTES = 20_000_000
_OTHER_PAIRS = 600
"""The most pairs that the page holds besides the lost ones. Pairs beyond these limits are linked."""
_PAIR = re.compile(r"(\S+) (task-[\w-]+\.t\d+)")
_PAIR_OR_LOG = re.compile(rf"(?<= at ){_PAIR.pattern}|(?<=\(log: )(?P<log>logs/[\w./-]+)(?=\))")
_ORDER = ("lost", "unscored", "won", "both 0", "scored 0")

_MARKS = {
    "even": "=",
    "lost": "▼",
    "won": "▲",
    "both 0": "0",
    "unscored": "?",
    "skipped": "-",
    "scored": "✓",
    "scored 0": "0",
    "known": "k",
    "flaky": "~",
    "arms differ": "≠",
}
_MOST_CELLS = 6_000

Pieces = list[tuple[str, bool]]
"""A value's text in pieces, each with whether the other value lacks it."""
_ABSENT = "(absent)"
_LONGEST_COMPARED = 2_000

_MOST_DEFECTS, _PAIRS_PER_DEFECT = 100, 3


class Views(NamedTuple):
    """The rendered pairs of a page: some as plain HTML, and the others compressed and keyed by their anchors."""

    plain: list[Markup]
    packed: dict[str, str]


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pytest_abgate.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        # Markup, which macros return, is a subclass of str and has been through here already.
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.globals |= {"marks": _MARKS, "counted": counted}
    templates.filters["linked"] = _linked
    return templates


def _linked(sentence: str) -> Markup:
    """Escape a sentence, and make a link of each pair and each log that it names."""
    text, html, end = printable(sentence), Markup(), 0
    for found in _PAIR_OR_LOG.finditer(text):
        target = urllib.parse.quote(found["log"]) if found["log"] else f"#{node_in(found[0])}"
        html += text[end : found.start()] + Markup('<a href="{}">{}</a>').format(target, found[0])
        end = found.end()
    return html + text[end:]


def node_in(sentence: str) -> str | None:
    """The end of the node id of the first pair that a sentence names, which is that pair's anchor in its page."""
    found = _PAIR.search(sentence)
    return f"{slug(found[1])}::{found[2]}" if found else None


def render(template: str, **values: Any) -> Markup:
    return Markup(_templates().get_template(template).render(**values))


def page(title: str, body: Markup) -> str:
    return str(render("page.html", title=title, body=body))


def plain_page(summary: Summary, results: Results | None) -> str:
    return page(f"abgate: {summary.leg}", fragment(summary, results))


def fragment(summary: Summary, results: Results | None) -> Markup:
    """Render the report without the page around it. Without `results`, it shows no pairs."""
    cells = _grid(results) if results else None
    return render(
        "report.html",
        summary=summary,
        parts=content_of(summary),
        chart=charts.differences(summary),
        curves=charts.curves(summary),
        divergence=charts.divergence(summary),
        grid=cells,
        headline_of=lambda pair: results and one_line(pair_view.headline(pair, results), 200),
        mark_of=lambda pair: results and _mark_of(pair, results),
        outcomes=Counter(_mark_of(pair, results) for pair in results.pairs()) if results else {},
        defects=_defect_views(results) if results else [],
        rerun_of=results and results.manifest.rerun_command,
        views=_pair_views(results) if results else Views([], {}),
        stored=bool(results and results.manifest.started),
    )


def _pair_views(results: Results) -> Views:
    pairs = sorted(results.pairs(), key=_rank)
    views, size = Views([], {}), 0
    for pair in pairs[: sum(pair.outcome == "lost" for pair in pairs) + _OTHER_PAIRS]:
        view = _pair(pair, results)
        if (
            pair.outcome == "lost"
            and not results.manifest.rules.cases
            and size + len(view.encode()) < _PLAIN_BYTES
            and len(views.plain) < _PLAIN_PAIRS
        ):
            views.plain.append(view)
            size += len(view.encode())
            continue
        packed = base64.b64encode(gzip.compress(view.encode(), 6, mtime=0)).decode()
        size += len(packed)
        if size > _ALL_BYTES:
            break
        views.packed[pair.key.node] = packed
    return views


def _rank(pair: Pair) -> tuple[int, ...]:
    """Put the lost pairs first, then those on which the frontends differ, the even ones, and those that never ran."""
    agrees, has_run = pair.check is None or pair.check.agrees, bool(pair.baseline or pair.candidate or pair.check)
    return (
        pair.outcome != "lost",
        not has_run,
        agrees,
        _ORDER.index(pair.outcome) if pair.outcome in _ORDER else len(_ORDER),
    )


def _pair(pair: Pair, results: Results) -> Markup:
    manifest, rows = results.manifest, pair_view.rows(pair, results)
    wires = {role: results.records.wire(role, pair.key) for role in manifest.players}
    raw = {role: [each.response for each in wire if each.party == "agent"] for role, wire in wires.items()}
    start = list(itertools.takewhile(lambda row: row.shared, rows)) if len(manifest.players) > 1 else []
    entries = entry_views(case_report(pair, results))
    return render(
        "pair.html",
        pair=pair,
        headline=pair_view.headline(pair, results),
        entries=entries,
        explanation=[] if entries else pair_view.explanation(pair, results, with_its_check=False),
        checks=[(heading, entry_views(each)) for heading, each in check_reports(pair, results.records)],
        why_no_turn=pair_view.why_no_turn,
        rerun=manifest.rerun_command(pair.key),
        arms={
            role: f"{manifest.arm(role).name}: {pair_view.reward_text(pair.reward(role))}" for role in manifest.players
        },
        start=start,
        rest=rows[len(start) :],
        raw=raw,
        turn_parts=pair_view.turn_parts,
        differences=_call_differences,
    )


class GridColumn(NamedTuple):
    """One task's column of the grid, with a pair for each trial."""

    label: str
    """The task's id, or its position in the domain if the id is long."""
    pairs: Sequence[Pair]


class Grid(NamedTuple):
    """The columns of each domain."""

    domains: Mapping[str, Sequence[GridColumn]]
    left_out: int
    """The number of pairs left out to keep the page quick. Tasks on which the arms agree are left out first."""
    named: bool = False
    """Whether the labels are names, which stand beside their cells."""


def _mark_of(pair: Pair, results: Results) -> str:
    """What a pair's cell shows: its outcome, unless its status points to something that the outcome hides."""
    if pair.status == "changed":
        return "arms differ"
    return pair.status if pair.status in ("known", "flaky") else pair.outcome


def _case_grid(results: Results) -> Grid:
    """A conformance run's grid, in which a column is a case with all its tests."""
    domains: dict[str, dict[str, list[Pair]]] = {}
    for pair in results.pairs():
        domains.setdefault(pair.key.domain, {}).setdefault(pair.key.task.rpartition("-")[0], []).append(pair)
    return Grid({name: [GridColumn(*each) for each in cases.items()] for name, cases in domains.items()}, 0, named=True)


def _grid(results: Results) -> Grid:
    if results.manifest.rules.cases:
        return _case_grid(results)
    large, shown = len(results.manifest.pairs) > _MOST_CELLS, 0
    domains: dict[str, list[GridColumn]] = {}
    places: Counter[str] = Counter()
    for (domain, task), keys in results.records.trials().items():
        columns, pairs = domains.setdefault(domain, []), [results.pair(key) for key in keys]
        places[domain] += 1
        telling = any(pair.outcome not in ("even", "both 0", "scored", "skipped") for pair in pairs)
        if not large or (telling and shown < _MOST_CELLS):
            short = task.removeprefix(f"{domain}_").removeprefix("line-")
            columns.append(GridColumn(short if len(short) <= 9 else f"#{places[domain]}", pairs))
            shown += len(pairs)
    return Grid(domains, len(results.manifest.pairs) - shown)


class CallDifference(NamedTuple):
    """One call or argument that differs between two replies, with each arm's value."""

    place: str
    baseline: Pieces
    candidate: Pieces


def _call_differences(baseline: Turn | None, candidate: Turn | None) -> Iterator[CallDifference]:
    """Yield each call and each argument in which the two turns' replies differ."""
    if not (baseline and baseline.reply and candidate and candidate.reply):
        return
    for ours, theirs in itertools.zip_longest(baseline.reply.calls, candidate.reply.calls):
        if not ours or not theirs or ours.name != theirs.name:
            our_name, their_name = (call.name if call else _ABSENT for call in (ours, theirs))
            yield CallDifference("call", [(our_name, True)], [(their_name, True)])
            continue
        left, right = _argument_texts(ours), _argument_texts(theirs)
        for name in {**left, **right}:
            if left.get(name) != right.get(name):
                yield CallDifference(f"{ours.name}.{name}", *_pieces(left.get(name, _ABSENT), right.get(name, _ABSENT)))


def _argument_texts(call: Call) -> dict[str, str]:
    """Write each argument of a call as JSON, so that a changed type and changed whitespace show."""
    arguments = arguments_of(call)
    named = {"(arguments)": call.arguments} if arguments is None else arguments
    return {name: json.dumps(value, ensure_ascii=False, sort_keys=True) for name, value in named.items()}


def _pieces(left: str, right: str) -> tuple[Pieces, Pieces]:
    matcher = difflib.SequenceMatcher(None, left, right, autojunk=False)
    if len(left) + len(right) > _LONGEST_COMPARED or matcher.ratio() < 0.5:
        return [(left, True)], [(right, True)]
    steps = matcher.get_opcodes()
    return (
        [(left[start:end], kind != "equal") for kind, start, end, _, _ in steps],
        [(right[start:end], kind != "equal") for kind, _, _, start, end in steps],
    )


class DefectView(NamedTuple):
    """One defect, with its report on each pair and the whole of that as Markdown."""

    heading: str
    pairs: dict[PairKey, list[EntryView]]
    markdown: str


def _defect_views(results: Results) -> list[DefectView]:
    reports = bug_reports(results) or {}
    views = []
    for heading, by_pair in list(reports.items())[:_MOST_DEFECTS]:
        shown = dict(list(by_pair.items())[:_PAIRS_PER_DEFECT])
        pairs = {key: entry_views(entries) for key, entries in shown.items()}
        views.append(DefectView(heading, pairs, bug_report(results.manifest, heading, shown)))
    return views
