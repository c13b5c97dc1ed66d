"""What a suite provides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from pydantic import JsonValue

from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import Cases, Harness, PairKey, Party, Turn

Keys = TypeVar("Keys", bound=Leg)


@dataclass(frozen=True)
class Task:
    domain: str
    id: str
    family: str = ""
    """Tasks that test the same thing. A cap that leaves a whole family out is reported."""
    parties: tuple[Party, ...] = ("agent",)
    """Whom its episodes call."""
    data: Any = field(default=None, repr=False, compare=False)
    """The suite's own."""


@dataclass(frozen=True)
class Catalog:
    harness: Harness
    tasks: Mapping[str, list[Task]]
    """All of each of the leg's domains, before any cap."""
    fingerprints: Mapping[str, str]
    warning: str | None = None
    """Shown when a real model is scored."""
    notices: tuple[str, ...] = ()
    cases: Cases | None = None


@dataclass(frozen=True)
class Order:
    task: Task
    trial: int
    urls: Mapping[Party, str] = field(repr=False)
    """The tap's, for this episode alone."""
    models: Mapping[Party, str]


@dataclass(frozen=True)
class Played:
    reward: float | None = None
    failed_checks: tuple[str, ...] = ()
    record: JsonValue = None
    error: str | None = None
    """Why there is no reward."""
    raised: bool = False
    """The harness raised an exception. Otherwise its process died."""
    on_reply: bool = False
    """The harness could not use the last reply that it got, whoever gave it."""
    turns: tuple[Turn, ...] | None = None
    """From a suite that knows what the model wrote, and so reads the wire better than the checks can."""
    evidence: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SavedEpisode:
    reward: float | None
    cause: str | None = None
    failed_checks: tuple[str, ...] = ()
    turns: tuple[Turn, ...] = ()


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


class Player(Protocol):
    """Plays one arm's episodes, many at a time."""

    async def start(self) -> None:
        """Raises `RunError` if the harness cannot run."""

    async def play(self, order: Order) -> Played: ...

    async def stop(self) -> None: ...


class Suite(Generic[Keys]):
    name: ClassVar[str]
    keys: type[Keys]
    """The leg's table: `Leg`, or a subclass with the suite's own keys and defaults."""
    all_zero_from: ClassVar[int | None] = None
    exact: ClassVar[bool] = False
    """Its tasks are known outputs, so it implies the scripted model, and its catalog has `cases`."""

    def catalog(self, leg: Keys) -> Catalog:
        """Called during collection, so it must be quick and import no harness. Raises `InputError`."""
        raise NotImplementedError

    def player(self, leg: Keys, environment: Mapping[str, str], log: Path) -> Player:
        raise NotImplementedError

    def read(self, document: Any) -> Saved | None:
        """A result file of this suite's harness, for `abgate compare`. None if it is not one."""
        return None

    def playbook(self, task: Task) -> JsonValue:
        """What the scripted user and judge need to play this task."""
        return None
