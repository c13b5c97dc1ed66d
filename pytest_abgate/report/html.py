"""Our views, as a fragment for pytest-html's page or for a plain one."""

import base64
import functools
import gzip
import itertools
import re
from collections import Counter
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup, escape

from pytest_abgate.records import slug
from pytest_abgate.report import arguments, charts, defect_views, grid
from pytest_abgate.report import pair as pair_view
from pytest_abgate.report.content import content_of
from pytest_abgate.report.pair import case_report
from pytest_abgate.report.text import printable
from pytest_abgate.results.pairs import Results
from pytest_abgate.summary import Summary
from pytest_abgate.verdict.pairs import Pair

_PLAIN_BYTES, _PLAIN_PAIRS = 6_000_000, 600
"""Lost pairs stand in the page as text up to here, so that a search finds them. The rest are compressed."""
_ALL_BYTES = 20_000_000
_OTHER_PAIRS = 600
"""The most pairs that the page holds besides the lost ones. Pairs beyond these limits are linked."""
_PAIR = re.compile(r"(?<= at )(\S+) (task-[\w-]+\.t\d+)")
_ORDER = ("lost", "unscored", "won", "both 0", "scored 0")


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
    templates.globals |= {"anchor": grid.anchor, "marks": grid.MARKS}
    templates.filters["linked"] = _linked
    return templates


def _linked(sentence: str) -> Markup:
    """Escape a sentence, and make a link of each pair that it names."""
    parts = _PAIR.split(printable(sentence))
    html = escape(parts[0])
    for domain, name, after in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        html += Markup('<a href="#{}::{}">{} {}</a>').format(slug(domain), name, domain, name) + after
    return html


def render(template: str, **values: Any) -> Markup:
    return Markup(_templates().get_template(template).render(**values))


def page(title: str, body: Markup) -> str:
    return str(render("page.html", title=title, body=body))


def plain_page(summary: Summary, results: Results | None) -> str:
    return page(f"abgate: {summary.leg}", fragment(summary, results))


def fragment(summary: Summary, results: Results | None) -> Markup:
    """Render the report without the page around it. Without `results`, it shows no pairs."""
    cells = grid.grid(results) if results else None
    return render(
        "report.html",
        summary=summary,
        parts=content_of(summary),
        chart=charts.differences(summary),
        curves=charts.curves(summary),
        grid=cells,
        mark_of=lambda pair: results and grid.mark_of(pair, results),
        outcomes=Counter(grid.mark_of(pair, results) for pair in results.pairs()) if results else {},
        defects=defect_views.defect_views(results) if results else [],
        rerun_of=results and results.manifest.rerun_command,
        views=_views(results) if results else Views([], {}),
        stored=bool(results and results.manifest.started),
    )


def _views(results: Results) -> Views:
    pairs = [pair for pair in results.pairs() if pair.baseline or pair.candidate or pair.check]
    pairs.sort(key=_rank)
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
        views.packed[grid.anchor(pair.key)] = packed
    return views


def _rank(pair: Pair) -> tuple[bool, bool, int]:
    """Put the lost pairs first, then those on which the frontends differ, and the even ones last."""
    agrees = pair.check is None or pair.check.agrees
    return pair.outcome != "lost", agrees, _ORDER.index(pair.outcome) if pair.outcome in _ORDER else len(_ORDER)


def _pair(pair: Pair, results: Results) -> Markup:
    manifest, rows = results.manifest, pair_view.rows(pair, results)
    wires = {role: results.records.wire(role, pair.key) for role in manifest.players}
    raw = {role: [each.response for each in wire if each.party == "agent"] for role, wire in wires.items()}
    start = list(itertools.takewhile(lambda row: row.shared, rows)) if len(manifest.players) > 1 else []
    entries = [defect_views.entry(*each) for each in case_report(pair, results)]
    return render(
        "pair.html",
        pair=pair,
        headline=pair_view.headline(pair, results),
        entries=entries,
        explanation=[] if entries else pair_view.explanation(pair, results),
        why_no_turn=pair_view.why_no_turn,
        rerun=manifest.rerun_command(pair.key),
        arms={
            role: f"{manifest.arm(role).name}: {pair_view.reward_text(pair.reward(role))}" for role in manifest.players
        },
        start=start,
        rest=rows[len(start) :],
        raw=raw,
        turn_parts=pair_view.turn_parts,
        differences=arguments.differences,
    )
