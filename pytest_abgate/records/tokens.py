"""The token ids of a turn, and what the cross-check found when it put them through both frontends."""

import datetime
from array import array
from dataclasses import dataclass, field
from typing import Any

from pytest_abgate.records.base import PairKey, Record, Role
from pytest_abgate.records.conversation import Reply


@dataclass(frozen=True)
class TurnTokens:
    """The ids that an engine was given and wrote in one turn. They are arrays, since a prompt has thousands."""

    prompt: "array[int]"
    output: "array[int]"
    settings: dict[str, Any] | None = None
    """The sampling settings that the engine got, or None where the arm does not show them."""
    day: datetime.date = field(default_factory=datetime.date.today)
    """The day of the turn, which some chat templates write into the prompt."""


class Difference(Record):
    """One way in which the frontends differed on an episode, with all the turns that show it."""

    fault: str
    kind: str
    """What was done differently, in words that fit every instance."""
    detail: str
    """What was seen at the first of the turns."""
    arm: Role | None
    """The arm that is proven to be at fault, or None for a change that no referee decides."""
    turns: tuple[int, ...]
    shared: bool = False
    """Whether the baseline has this fault of the candidate too."""
    trigger: tuple[str, ...] = ()
    """The conditions of these turns that may have brought the difference about."""


class RetriedError(Record):
    """A connection error that a frontend gave in a turn, after which the request was sent again."""

    arm: Role
    turn: int
    detail: str


class EpisodeCheck(Record):
    """The cross-check of one recorded episode. A turn can count as differing in several ways."""

    played_by: Role
    attempt: int
    turns: int
    same: int = 0
    prompt_differs: int = 0
    reply_differs: int = 0
    settings_differ: int = 0
    settings_compared: int = 0
    refused: int = 0
    """The number of turns that neither frontend answered."""
    unchecked: dict[str, int] = {}
    """The number of turns that could not be checked, by reason."""
    conversation: str | None = None
    """A hash of all the episode's output ids, which tells conversations apart."""
    differences: tuple[Difference, ...] = ()
    connection_errors: tuple[RetriedError, ...] = ()


class PairCheck(Record):
    """The cross-check of one pair: of both its recorded episodes, or of the only one that there is."""

    domain: str
    task: str
    trial: int
    episodes: tuple[EpisodeCheck, ...]
    seconds: float = 0.0

    @property
    def key(self) -> PairKey:
        return PairKey(self.domain, self.task, self.trial)

    @property
    def turns(self) -> int:
        return sum(episode.turns for episode in self.episodes)

    @property
    def agrees(self) -> bool:
        """Whether every turn was checked, and none differs."""
        return all(episode.same == episode.turns for episode in self.episodes)

    @property
    def why_unchecked(self) -> str | None:
        """The first reason why a turn was not checked, or None if all of them were."""
        return next((reason for episode in self.episodes for reason in episode.unchecked), None)


class TurnDetail(Record):
    """What the model wrote in a turn whose replies differ, and what each frontend made of it."""

    played_by: Role
    turn: int
    written: str
    whole: dict[Role, Reply | str]
    """Each arm's reply, or its error."""
    streamed: dict[Role, Reply | str] = {}
