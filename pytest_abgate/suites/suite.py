"""What a suite provides."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from pydantic import JsonValue

from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import Cases, Harness, PairKey, Party, Role, Routing, Turn, Usage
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
    tapped: bool = True
    """False where the harness calls the arms by itself, so that nothing is seen on the wire."""


class Warm(NamedTuple):
    """A worker that outlives one run, so that reruns do not wait for its imports."""

    socket: str
    hold: bool
    """Start it, rather than use it if it is there."""


@dataclass(frozen=True)
class Seat:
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
    warm: Warm


@dataclass(frozen=True)
class Order:
    task: Task
    trial: int
    urls: Mapping[Party, str] = field(repr=False)
    """The tap's, for this episode alone."""
    models: Mapping[Party, str]
    arm: Endpoint | None = None
    """The arm itself, only for a suite that is not `tapped`."""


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
    void: str | None = None
    """Why the harness, without failing, says that the episode measures nothing."""
    final: bool = False
    """That is the arm's doing, so another attempt would only look for a better result."""
    usage: Usage | None = None
    """From a harness whose calls do not pass the tap."""
    repeats: tuple[dict[str, JsonValue], ...] = ()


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
    smoke_domain: ClassVar[str | None] = None
    """The one that `--leg-smoke` keeps. Without one, it keeps them all."""
    keeps_warm: ClassVar[bool] = False
    """`abgate up` holds a player, whose worker the players of reruns can use."""
    measures_speed: ClassVar[bool] = False
    """Its rewards are throughputs. It starts once both arms are up, and they are not probed while `/health` answers."""
    exact: ClassVar[bool] = False
    """Its tasks are known outputs, so it implies the scripted model, and its catalog has `cases`."""

    def catalog(self, leg: Keys) -> Catalog:
        """Called during collection, so it must be quick and import no harness. Raises `InputError`."""
        raise NotImplementedError

    def player(self, leg: Keys, seat: Seat) -> Player:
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
