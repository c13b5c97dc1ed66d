"""Results that a harness saved, in the form in which `abgate compare` takes them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pydantic import JsonValue

from pytest_abgate.records import ArmRecord, Episode, Exchange, Harness, PairKey, Routing, Turn, Usage


@dataclass(frozen=True)
class SavedEpisode:
    """One episode, as a harness saved it."""

    reward: float | None
    cause: str | None = None
    """Why the episode has no reward, or what ended it early."""
    failed_checks: tuple[str, ...] = ()
    turns: tuple[Turn, ...] = ()
    usage: Usage | None = None
    """The arm's tokens. If it is None, the counts in the replies are added up."""
    seconds: float = 0.0
    latencies: tuple[float, ...] = ()
    repeats: tuple[dict[str, JsonValue], ...] = ()
    evidence: Mapping[str, str] = field(default_factory=dict)
    damaged: bool = False
    """Whether its transcript could not be read."""
    retries: int | None = None
    is_skipped: bool = False
    """Whether the harness cannot play this task at all, so that it is left out of both sides."""


@dataclass(frozen=True)
class Saved:
    """One arm's results, as some harness saved them."""

    name: str
    harness: Harness
    """The harness that saved the results. Two sides can be compared only if their harnesses have the same name."""
    tasks: Mapping[tuple[str, str], str | None]
    """Each task that was planned, with a fingerprint of what it asks where that is known."""
    trials: int
    episodes: Mapping[PairKey, SavedEpisode]
    simulator: str | None = None
    routed: bool = False
    routing: Routing | None = None
    by_position: bool = False
    """Whether task ids are only positions in a file.

    A task that differs or is absent is then a gap in the data, and not a sign that the sides ran different tasks.
    """
    pools_domains: bool = False
    """Whether every task weighs the same in the verdict. Otherwise every domain does."""
    notices: tuple[str, ...] = ()
    arm: ArmRecord | None = None
    """The record of the arm, if the results come from a run of ours."""
    dropped: tuple[Episode, ...] | None = None
    """The attempts that another replaced, if the results come from a run of ours."""
    prices: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    wire_of: Callable[[PairKey], list[Exchange]] = lambda key: []
    """Reads an episode's model calls, if the results come from a run of ours."""
