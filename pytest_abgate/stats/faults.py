"""Whether the candidate has more faults than chance explains."""

from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

from pytest_abgate.stats.signflip import p_value, tarone_level

ALPHA = 0.008
ANY = "any"

FaultCounts = Mapping[str, Mapping[Hashable, int]]
"""For each fault, the number of replies that show it, by task."""


class Excess(NamedTuple):
    """A fault that the candidate has significantly more of, with each arm's count and the p-value."""

    fault: str
    baseline: int
    candidate: int
    p: float


def excess_faults(
    baseline: FaultCounts, candidate: FaultCounts, ignored: Collection[str] = (), alpha: float = ALPHA
) -> list[Excess]:
    """The faults that the candidate has significantly more of, or `ANY` where only their total shows it.

    Each fault is tested alone, so that a common one cannot hide a rare one, and so is the total. `alpha` is shared by
    Tarone's rule: a test with too few differing tasks to reach its share takes none.
    """
    names = sorted({*baseline, *candidate} - set(ignored))
    groups = {name: [name] for name in names} | {ANY: names}
    tests: dict[frozenset[tuple[Hashable, int]], list[str]] = {}
    for label, members in groups.items():
        differences: dict[Hashable, int] = {}
        for sign, counts in ((1, baseline), (-1, candidate)):
            for name in members:
                for task, count in counts.get(name, {}).items():
                    differences[task] = differences.get(task, 0) + sign * count
        # Faults that always come together, such as a lost call and the empty reply that it leaves, are one test.
        tests.setdefault(_pattern(differences), []).append(label)

    level = tarone_level(list(map(len, tests)), alpha)
    found = []
    for test, labels in tests.items():
        p = p_value([difference for _, difference in test])
        if p <= level:
            for label in labels:
                found.append(Excess(label, _total(baseline, groups[label]), _total(candidate, groups[label]), p))
    return [excess for excess in found if excess.fault != ANY] or found


def _pattern(differences: Mapping[Hashable, int]) -> frozenset[tuple[Hashable, int]]:
    """Keep only the sign of each task's difference, so that one looping conversation cannot outweigh many tasks."""
    return frozenset((task, 1 if difference > 0 else -1) for task, difference in differences.items() if difference)


def _total(counts: FaultCounts, names: list[str]) -> int:
    return sum(sum(counts.get(name, {}).values()) for name in names)
