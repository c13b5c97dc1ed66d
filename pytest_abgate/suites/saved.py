"""Results that a harness saved, in the form in which `abgate compare` takes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import JsonValue

from pytest_abgate.records import ArmRecord, Harness, PairKey, Routing, Turn, Usage


@dataclass(frozen=True)
class SavedEpisode:
    reward: float | None
    cause: str | None = None
    failed_checks: tuple[str, ...] = ()
    turns: tuple[Turn, ...] = ()
    usage: Usage | None = None
    """Without it, the replies' own counts are added up."""
    seconds: float = 0.0
    latencies: tuple[float, ...] = ()
    repeats: tuple[dict[str, JsonValue], ...] = ()
    evidence: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Saved:
    """One arm's results, as some harness saved them."""

    name: str
    harness: Harness
    """Results can be compared only if its name is the same."""
    tasks: Mapping[tuple[str, str], str | None]
    """Each task that was planned, with a fingerprint of what it asks where that is known."""
    trials: int
    episodes: Mapping[PairKey, SavedEpisode]
    simulator: str | None = None
    routed: bool = False
    routing: Routing | None = None
    by_position: bool = False
    """Its ids are only places in a file, so a task that differs or is absent is a gap, not a sign of other tasks."""
    notices: tuple[str, ...] = ()
    arm: ArmRecord | None = None
    """What a run of ours recorded of the arm."""
