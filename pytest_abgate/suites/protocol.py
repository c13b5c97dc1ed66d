"""What a suite provides."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from pydantic import JsonValue

from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import Cases, Harness, Party, Role
from pytest_abgate.suites.endings import EpisodeResult
from pytest_abgate.suites.saved import Saved
from pytest_abgate.tap.endpoint import Endpoint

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
    rewards_are_speeds: bool = False
    tapped: bool = True
    """False where the harness calls the arms by itself, so that nothing is seen on the wire."""


class SharedWorker(NamedTuple):
    """A worker that outlives one run, so that reruns do not wait for its imports."""

    socket: str
    hold: bool
    """Start it, rather than use it if it is there."""


@dataclass(frozen=True)
class PlayerContext:
    """What a player is given."""

    role: Role
    tasks: Sequence[Task]
    """Those that it will be asked to play."""
    environment: Mapping[str, str]
    """For its processes. It holds no key."""
    log: Path
    secrets: Collection[str]
    """To be masked in that log."""
    scripted: bool
    """The scripted model answers, so it needs cues."""
    shared_worker: SharedWorker


@dataclass(frozen=True)
class EpisodeRequest:
    task: Task
    trial: int
    urls: Mapping[Party, str] = field(repr=False)
    """The tap's, for this episode alone."""
    models: Mapping[Party, str]
    arm: Endpoint | None = None
    """The arm itself, only for a suite that is not `tapped`."""


class Player(Protocol):
    """Plays one arm's episodes, many at a time."""

    async def start(self) -> None:
        """Raises `RunError` if the harness cannot run."""

    async def play(self, episode: EpisodeRequest) -> EpisodeResult: ...

    async def stop(self) -> None: ...


class Suite(Generic[Keys]):
    name: ClassVar[str]
    keys: type[Keys]
    """The leg's table: `Leg`, or a subclass with the suite's own keys and defaults."""
    all_zero_from: ClassVar[int | None] = None
    smoke_domain: ClassVar[str | None] = None
    """The one that `--leg-smoke` keeps. Without one, it keeps them all."""
    shares_worker: ClassVar[bool] = False
    """`abgate up` holds a player, whose worker the players of reruns can use."""
    always_scripted: ClassVar[bool] = False
    """Its tasks are known outputs, so the scripted model stands behind the arms, and only their frontends matter."""
    needs_quiet_arms: ClassVar[bool] = False
    """Other work would disturb it. It starts once both arms are up, and they are not probed while `/health` answers."""
    needs_a_floor_alone: ClassVar[bool] = True
    """Without a baseline or a `min_score`, its figures would be of no use."""

    def catalog(self, leg: Keys) -> Catalog:
        """Called during collection, so it must be quick and import no harness. Raises `InputError`."""
        raise NotImplementedError

    def player(self, leg: Keys, context: PlayerContext) -> Player:
        raise NotImplementedError

    def read(self, document: Any) -> Saved | None:
        """A result file of this suite's harness, for `abgate compare`. None if it is not one."""
        return None

    def read_path(self, path: Path) -> Saved | None:
        """The same for results that are not one JSON document each: a file, or a whole folder."""
        return None

    def playbook(self, task: Task) -> JsonValue:
        """What the scripted user and judge need to play this task."""
        return None
