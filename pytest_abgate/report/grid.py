"""The grid of tasks by trials."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_abgate.diagnose.pairs import Pair
from pytest_abgate.records import PairKey, slug
from pytest_abgate.results.pairs import Results

MARKS = {
    "even": "=",
    "lost": "▼",
    "won": "▲",
    "both 0": "0",
    "unscored": "?",
    "skipped": "-",
    "scored": "✓",
    "scored 0": "0",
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


def anchor(key: PairKey) -> str:
    """Return the id of a pair's view in the page."""
    return f"{slug(key.domain)}::{key.name}"


def grid(results: Results) -> Grid:
    large, shown = len(results.manifest.pairs) > _MOST_CELLS, 0
    domains: dict[str, list[Column]] = {}
    places: Counter[str] = Counter()
    for (domain, task), keys in results.records.trials().items():
        columns, pairs = domains.setdefault(domain, []), [results.pair(key) for key in keys]
        places[domain] += 1
        telling = any(pair.outcome not in ("even", "both 0", "scored", "skipped") for pair in pairs)
        if not large or (telling and shown < _MOST_CELLS):
            columns.append(Column(task if len(task) <= 7 else f"#{places[domain]}", pairs))
            shown += len(pairs)
    return Grid(domains, len(results.manifest.pairs) - shown)
