"""The old names that a release offered for writing a suite. New code takes today's names from `pytest_abgate`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from pytest_abgate.records import Turn, Usage
from pytest_abgate.suites.endings import EpisodeResult, HarnessFailed, Scored, Unmeasured, UnusableReply
from pytest_abgate.suites.protocol import Catalog, EpisodeRequest, Player, PlayerContext, Suite, Task
from pytest_abgate.suites.saved import Saved, SavedEpisode

__all__ = ["Catalog", "Order", "Played", "Player", "Saved", "SavedEpisode", "Seat", "Suite", "Task"]

Order = EpisodeRequest
Seat = PlayerContext


@dataclass(frozen=True)
class Played:
    """Every ending of an episode in one class. The run turns it into the ending that its fields mean."""

    reward: float | None = None
    failed_checks: tuple[str, ...] = ()
    record: JsonValue = None
    error: str | None = None
    raised: bool = False
    on_reply: bool = False
    turns: tuple[Turn, ...] | None = None
    evidence: Mapping[str, str] = field(default_factory=dict)
    void: str | None = None
    final: bool = False
    usage: Usage | None = None
    repeats: tuple[dict[str, JsonValue], ...] = ()

    def as_ending(self) -> EpisodeResult:
        seen: dict[str, Any] = {name: getattr(self, name) for name in ("record", "turns", "usage", "evidence")}
        if self.reward is not None:
            return Scored(self.reward, self.failed_checks, self.repeats, **seen)
        if self.void:
            return Unmeasured(self.void, self.final, **seen)
        if self.on_reply:
            return UnusableReply(str(self.error), **seen)
        return HarnessFailed(str(self.error), self.raised, **seen)
