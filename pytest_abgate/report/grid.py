"""The grid of tasks by trials."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_abgate.records import PairKey, slug
from pytest_abgate.results.pairs import Results
from pytest_abgate.verdict.pairs import Pair

MARKS = {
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


class Column(NamedTuple):
    """One task's column of the grid, with a pair for each trial."""

    label: str
    """The task's id, or its position in the domain if the id is long."""
    pairs: Sequence[Pair]


class Grid(NamedTuple):
    """The columns of each domain."""

    domains: Mapping[str, Sequence[Column]]
    left_out: int
    """The number of pairs left out to keep the page quick. Tasks on which the arms agree are left out first."""
    named: bool = False
    """Whether the labels are names, which stand beside their cells."""


def anchor(key: PairKey) -> str:
    """Return the id of a pair's view in the page."""
    return f"{slug(key.domain)}::{key.name}"


def mark_of(pair: Pair, results: Results) -> str:
    """What a pair's cell shows: its outcome, unless its status points to something that the outcome hides."""
    if pair.status == "changed":
        return "arms differ"
    return pair.status if pair.status in ("known", "flaky") else pair.outcome


def by_case(results: Results) -> Grid:
    """A conformance run's grid, in which a column is a case with all its tests."""
    domains: dict[str, dict[str, list[Pair]]] = {}
    for pair in results.pairs():
        domains.setdefault(pair.key.domain, {}).setdefault(pair.key.task.rpartition("-")[0], []).append(pair)
    return Grid({name: [Column(*each) for each in cases.items()] for name, cases in domains.items()}, 0, named=True)


def grid(results: Results) -> Grid:
    if results.manifest.rules.cases:
        return by_case(results)
    large, shown = len(results.manifest.pairs) > _MOST_CELLS, 0
    domains: dict[str, list[Column]] = {}
    places: Counter[str] = Counter()
    for (domain, task), keys in results.records.trials().items():
        columns, pairs = domains.setdefault(domain, []), [results.pair(key) for key in keys]
        places[domain] += 1
        telling = any(pair.outcome not in ("even", "both 0", "scored", "skipped") for pair in pairs)
        if not large or (telling and shown < _MOST_CELLS):
            short = task.removeprefix(f"{domain}_")
            columns.append(Column(short if len(short) <= 9 else f"#{places[domain]}", pairs))
            shown += len(pairs)
    return Grid(domains, len(results.manifest.pairs) - shown)
