"""Adds and subtracts a router's counts."""

from collections.abc import Iterable, Mapping
from typing import Any

from pytest_abgate.records import ModelCounts, Routing


def routing_since(before: Routing, now: Routing) -> Routing:
    """What a router has counted between two readings."""
    return _combined(now, before, -1)


def total_routing(sittings: Iterable[Routing]) -> Routing | None:
    """Add up a router's counts over the sittings, or return None if there are no counts."""
    summed = None
    for routing in sittings:
        summed = _combined(summed or Routing(), routing, 1)
    return summed


def _combined(first: Routing, second: Routing, sign: int) -> Routing:
    def models(ours: Mapping[str, ModelCounts], theirs: Mapping[str, ModelCounts]) -> dict[str, ModelCounts]:
        none = ModelCounts()
        counts = {}
        for name in sorted({*ours, *theirs}):
            left, right = ours.get(name, none), theirs.get(name, none)
            counts[name] = ModelCounts(**{key: count + sign * getattr(right, key) for key, count in left})
        return {name: each for name, each in counts.items() if each != none}

    def combined(ours: Any, theirs: Any) -> Any:
        if isinstance(ours, dict):
            return models(ours, theirs)
        return None if ours is None or theirs is None else ours + sign * theirs

    return Routing(**{key: combined(value, getattr(second, key)) for key, value in first})
