"""What a suite provides and what it is given: its tasks, its players, an episode's endings, and saved results.

A suite lists a leg's tasks in a `Catalog`, and makes one `Player` for each arm. The run sends the player an
`EpisodeRequest` for each trial of each task, and the player returns one of the subclasses of `EpisodeResult`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from pydantic import JsonValue

from pytest_abgate.errors import InputError
from pytest_abgate.judge.catalogue import FaultCatalogue
from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import (
    ArmRecord,
    Cases,
    Episode,
    Exchange,
    Fault,
    Harness,
    Logprobs,
    PairKey,
    Party,
    Role,
    Routing,
    SampledReply,
    Turn,
    Usage,
)
from pytest_abgate.stacks.kind import Kind
from pytest_abgate.stacks.token_api import TokenApi
from pytest_abgate.store.recording import Recording
from pytest_abgate.tap.endpoint import Endpoint

Keys = TypeVar("Keys", bound=Leg)
Kinds = dict[Role, Kind[Any]]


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
    logprobs: Logprobs | None = None
    """The sampled ids and their logprobs, from the logprobs suite."""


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


@dataclass(frozen=True, slots=True)
class Task:
    """One problem of a benchmark. Each arm plays it once for each trial."""

    domain: str
    """The group of tasks that this task is reported under, such as `retail`."""
    id: str
    """The task's name, which is unique within its domain and is the same in every run."""
    family: str = ""
    """A name shared by tasks that test the same thing. A cap that leaves a whole family out is reported."""
    parties: tuple[Party, ...] = ("agent",)
    """The models that the task's episodes call: the `agent`, which is the arm, and any `user` or `judge`."""
    data: Any = field(default=None, repr=False, compare=False)
    """Anything that the suite's player needs in order to play the task. The run passes it on unread."""


@dataclass(frozen=True)
class Catalog:
    """A suite's tasks for one leg, with the facts about them that the run records and reports."""

    harness: Harness
    """The name, version and fingerprint of the program that plays and scores the episodes."""
    tasks: Mapping[str, list[Task]]
    """Every task of each of the leg's domains. The run applies the leg's cap afterwards."""
    fingerprints: Mapping[str, str]
    """For each domain, a text that changes whenever its tasks do, so that runs of different tasks are not mixed."""
    warning: str | None = None
    """A caveat about the scores. Reports show it only if the scripted model played no part in the run."""
    notices: tuple[str, ...] = ()
    """Sentences that every report of the run shows."""
    cases: Cases | None = None
    """Set by a suite whose outputs are known. One new failure is then a regression, with no statistics."""
    rewards_are_speeds: bool = False
    """Whether the rewards are throughputs, which are judged by the spread of their repeats."""
    tapped: bool = True
    """Whether model calls pass the tap. False if the harness calls the arms itself, so that no wire is recorded."""
    only_pairs: Collection[PairKey] | None = None
    """The pairs that exist, where a task may lack some of its trials."""
    max_kl: float | None = None
    """Set by a suite that `checks_engines`. It is the divergence that does not matter."""
    unusable: Mapping[PairKey, str] = field(default_factory=dict)
    """The pairs that cannot be played, each with the reason. They stay unscored."""


class DomainState(NamedTuple):
    """Whether a domain can run on this host."""

    tasks: int | None = None
    """The number of its tasks, or None if that is not known yet."""
    lacks: str | None = None
    """What keeps it from running, with the remedy."""
    remark: str | None = None


class SharedWorker(NamedTuple):
    """The address of a worker that outlives one run, so that reruns do not wait for the harness's imports."""

    socket: str
    """The name of the abstract Unix socket on which the worker listens."""
    hold: bool
    """Whether this player starts the worker. Otherwise it uses the worker only if that is already running."""


@dataclass(frozen=True)
class PlayerContext:
    """What a player is told about its run when it is made."""

    role: Role
    """The arm that the player plays on: `baseline` or `candidate`."""
    tasks: Sequence[Task]
    """The tasks that the player will be asked to play."""
    environment: Mapping[str, str]
    """The environment variables for any process that the player starts. They hold no API key."""
    log: Path
    """The file for the harness's output."""
    secrets: Collection[str]
    """The values that must be masked in the log."""
    scripted: bool
    """Whether the scripted model answers for the arms. If so, a prompt needs a cue that tells it what to say."""
    shared_worker: SharedWorker
    """Where to find or hold a worker between runs. Only a suite that sets `shares_worker` needs it."""
    added_faults: FaultCatalogue = field(default_factory=FaultCatalogue)
    """The checks that hooks added. Only a player that judges its turns itself needs them."""
    token_api: TokenApi | None = None
    """How the arm takes token ids. Only a suite that `checks_engines` needs it."""


@dataclass(frozen=True)
class EpisodeRequest:
    """One episode for a player to play: a trial of a task, and where to send its model calls."""

    task: Task
    trial: int
    """The number of the trial, counted from 0."""
    urls: Mapping[Party, str] = field(repr=False)
    """The base URL of each of the task's parties. They lead to the tap, and serve this episode alone."""
    models: Mapping[Party, str]
    """The model name to put in each party's requests."""
    arm: Endpoint | None = None
    """The arm's own endpoint. It is given only if the catalog is not `tapped`."""
    candidate_reply: SampledReply | None = None
    """What the baseline has to score, in a suite that `checks_engines`."""


class Player(Protocol):
    """Plays one arm's episodes, many at a time."""

    async def start(self) -> None:
        """Get ready to play. Raises `RunError` if the harness cannot run."""

    async def play(self, episode: EpisodeRequest) -> EpisodeResult:
        """Play one episode, and return its ending, such as `Scored(1.0)`.

        A `RunError` ends the whole run. Any other exception ends only this episode.
        """

    async def stop(self) -> None:
        """End the player's processes, and close its connections."""


class Suite(Generic[Keys]):
    """A benchmark that legs can run. A subclass sets `name` and `keys`, and implements `catalog` and `player`.

    The hook `pytest_abgate_suites` registers it.
    """

    name: ClassVar[str]
    """The value of a leg's `suite` key that selects this suite."""
    keys: type[Keys]
    """The class of the leg's table: `Leg`, or a subclass with the suite's own keys and defaults."""
    all_zero_from: ClassVar[int | None] = None
    """If both arms score 0 throughout on at least this many tasks, the run is incomplete. None turns that off."""
    smoke_domain: ClassVar[str | None] = None
    """The domain that `--leg-smoke` keeps. With None, it keeps all domains."""
    shares_worker: ClassVar[bool] = False
    """Whether `abgate up` keeps a player running, so that the players of reruns can use its worker."""
    always_scripted: ClassVar[bool] = False
    """Whether the scripted model always stands behind the arms, because only their frontends are tested."""
    needs_quiet_arms: ClassVar[bool] = False
    """Whether other work would disturb the measurement.

    Such a suite starts only when both arms are up, and an arm is not probed as long as its `/health` answers.
    """
    checks_engines: ClassVar[bool] = False
    """Whether each arm's engine runs without its frontend, and the baseline scores the candidate's tokens."""
    sends_requests: ClassVar[bool] = False
    """Whether each task is one request of the user's, which has no score, and is judged by exact evidence alone."""
    needs_a_floor_alone: ClassVar[bool] = True
    """Whether a leg without a baseline must set `min_score`, because its figures would otherwise be of no use."""
    records_tokens: ClassVar[bool] = True
    """Whether a run of this suite may record its turns' token ids, and cross-check them."""
    pools_domains: ClassVar[bool] = False
    """Whether every task weighs the same in the verdict. Otherwise every domain does, whatever its size."""
    own_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that do not carry over when the command line turns a leg of another suite into one of this suite.

    If there are any, the keys that only other suites have do not carry over either.
    """

    def fitted(self, leg: Keys, kinds: Kinds, *, scripted: bool) -> tuple[Keys, Kinds]:
        """Return the leg and its arms' kinds as this suite runs them. Raises `InputError` for an arm that is of no use.

        `scripted` says that the leg asks for the scripted model.
        """
        return leg, kinds

    def catalog(self, leg: Keys) -> Catalog:
        """List the leg's tasks. Raises `InputError` if the leg's keys cannot be used.

        It is called during pytest's collection, so it must be quick and import no harness.
        """
        raise NotImplementedError

    def domains(self, leg: Keys) -> Mapping[str, DomainState]:
        """Say what each domain lacks here, for `abgate domains`. By default, that is the leg's and the usual ones."""
        states = {}
        for name in dict.fromkeys((*leg.domains, *self.keys.model_fields["domains"].default)):
            try:
                tasks = self.catalog(leg.model_copy(update={"domains": (name,)})).tasks
                states[name] = DomainState(tasks=len(tasks.get(name, ())))
            except InputError as error:
                states[name] = DomainState(lacks=str(error))
        return states

    def player(self, leg: Keys, context: PlayerContext) -> Player:
        """Make the player for one arm. The run calls the player's `start` before its first episode."""
        raise NotImplementedError

    def recording(self, leg: Keys) -> Recording | None:
        """Return the recording that the run checks in place of playing episodes, or None if it plays them."""
        return None

    def read(self, document: Any) -> Saved | None:
        """Read the parsed JSON of a result file for `abgate compare`. Return None if another harness wrote it."""
        return None

    def read_path(self, path: Path) -> Saved | None:
        """Like `read`, for a file or a whole folder whose results are not single JSON documents."""
        return None

    def playbook(self, task: Task) -> JsonValue:
        """Return what the scripted user and judge need to play this task, or None if they have no part in it."""
        return None
