"""The ways in which an episode can end. A player returns one of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import JsonValue

from pytest_abgate.records import Fault, Turn, Usage


@dataclass(frozen=True, kw_only=True)
class EpisodeResult:
    """The base of all endings, with what a player may have seen along the way."""

    record: JsonValue = None
    """The harness's own record of the episode, which is kept in the run's folder."""
    turns: tuple[Turn, ...] | None = None
    """The arm's turns, from a suite that knows them better than the tap does."""
    usage: Usage | None = None
    """The arm's tokens, from a harness whose calls do not pass the tap."""
    evidence: Mapping[str, str] = field(default_factory=dict)
    """What a bug report on this episode needs, by heading."""


@dataclass(frozen=True)
class Scored(EpisodeResult):
    """The episode ran to its end, and has a reward."""

    reward: float
    failed_checks: tuple[str, ...] = ()
    """One sentence for each check that cost the episode reward."""
    repeats: tuple[dict[str, JsonValue], ...] = ()
    """The figures of each run of a load generator."""
    flaky: Fault | None = None
    """What was wrong with a first try, if the player tried again and then succeeded."""

    def __post_init__(self) -> None:
        if isinstance(self.failed_checks, str) or not all(isinstance(each, str) for each in self.failed_checks):
            raise TypeError(f"failed_checks has to be a tuple of strings, and not {self.failed_checks!r:.60}")


@dataclass(frozen=True)
class UnusableReply(EpisodeResult):
    """The harness could not use the last reply. That scores 0 if the arm gave it, and is unscored otherwise."""

    error: str


@dataclass(frozen=True)
class HarnessFailed(EpisodeResult):
    """The harness failed, so the episode is unscored, unless a request to the arm had failed before."""

    error: str
    raised: bool = False
    """True if the harness raised an exception, which an earlier faulty call may explain. False if its process died."""


@dataclass(frozen=True)
class Unmeasured(EpisodeResult):
    """The harness, without failing, says that the episode measures nothing."""

    reason: str
    final: bool = False
    """Whether the arm caused it. The episode is then not played again, which would only look for a better result."""


@dataclass(frozen=True)
class Skipped(EpisodeResult):
    """The scripted model cannot play this case. That says nothing of the arm, and leaves no gap in the run."""

    reason: str
    for_both_arms: bool = False
    """Whether the other arm's result does not count either. Otherwise a candidate is judged by itself."""
