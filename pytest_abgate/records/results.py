"""What a run finds: its episodes, its replayed requests, a router's counts, and why it ended."""

from typing import Literal, NamedTuple

from pydantic import JsonValue

from pytest_abgate.records.base import PairKey, Record, Role
from pytest_abgate.records.conversation import Fault, Reply


class Usage(Record):
    """The calls that were made to one party, and their tokens. A count of tokens that is unknown is None."""

    calls: int = 0
    prompt: int | None = None
    completion: int | None = None


class Charge(Record):
    """The tokens of one call, or of several, that a hosted model was paid for."""

    model: str
    prompt: int
    completion: int


class ModelCounts(Record):
    """A router's counts of the calls, errors and tokens of one of its models."""

    calls: int = 0
    """The number of calls that the model answered."""
    errors: int = 0
    prompt: int = 0
    completion: int = 0


class Routing(Record):
    """A router's own counts, over some span of time."""

    models: dict[str, ModelCounts] = {}
    classifiers: dict[str, ModelCounts] = {}
    requests: int = 0
    """The number of requests for which the router chose a model."""
    overhead_seconds: float = 0.0
    fallbacks: int = 0
    fail_opens: int | None = 0
    """How often the router failed open, because a classifier's verdict could not be used."""
    failed_attempts: int | None = 0
    """The number of failed calls to models, with the router's own retries, which a model's `errors` leave out."""
    retried: int | None = 0
    """The number of calls that succeeded on one of the router's own retries."""


class RouterCounts(Record):
    """What a router has counted since one sitting's episodes began. A sitting's last line counts."""

    arm: Role
    sitting: str
    routing: Routing


Blame = Literal["arm", "outage", "user", "judge", "harness", "deadline", "load", "damage", "skipped"]
"""Who ended an episode early. Only `arm`, a live arm that answered badly, leads to a score.

`load` is a live arm whose speed or logprobs could not be measured. `damage` is an episode whose files a resume
could not read. `skipped` is a conformance case that the scripted model cannot play, which is nobody's fault.
"""


class Keyed(Record):
    """The base of the records that belong to one arm's side of one pair."""

    arm: Role
    domain: str
    task: str
    trial: int

    @property
    def key(self) -> PairKey:
        return PairKey(self.domain, self.task, self.trial)


class Episode(Keyed):
    """One attempt at a task and trial on one arm."""

    attempt: int = 1
    reward: float | None = None
    """The episode's score, or None if the episode is unscored."""
    blame: Blame | None = None
    """Who ended the episode early, or None if nobody did."""
    cause: str | None = None
    """What ended the episode early, in words."""
    failed_checks: tuple[str, ...] = ()
    """A description of each of the harness's own checks that the episode failed."""
    seconds: float = 0.0
    turns: int = 0
    retries: int | None = None
    """The number of retries of requests to the arm. It is None in results that we did not record ourselves."""
    simulator_retries: int = 0
    agent: Usage = Usage()
    user: Usage = Usage()
    judge: Usage = Usage()
    latencies: tuple[float, ...] = ()
    """The seconds that the arm took for each request that it answered."""
    repeats: tuple[dict[str, JsonValue], ...] = ()
    """In the throughput suite, the figures of each run of the load generator."""
    unrecorded: int | None = None
    """The number of answered turns whose token ids were not kept. It is None if the arm's tokens are not recorded."""
    flaky: Fault | None = None
    """What was wrong with the first try of a conformance case that then passed."""
    skips_its_pair: bool = False
    """Whether this skipped episode leaves nothing to compare the other arm with, as when an API is not served."""

    @property
    def is_settled(self) -> bool:
        """Whether nothing is left to play: the episode has a reward, or cannot be played at all."""
        return self.reward is not None or self.blame == "skipped"


ReplayMode = Literal["whole", "stream", "reasoning"]


class Sample(NamedTuple):
    """One of the baseline's recorded requests, and how to send it again."""

    key: PairKey
    turn: int
    mode: ReplayMode


class Replayed(Keyed):
    """What one arm answered to a sample."""

    turn: int
    mode: ReplayMode
    reply: Reply | None = None
    faults: tuple[Fault, ...] = ()
    changed: bool = False
    """Whether the reply's calls differ from the recorded calls, for whatever reason."""
    unrepeated: bool = False
    """Whether a second whole reply differed from the first, in a part in which the streamed reply did not."""

    @property
    def sample(self) -> Sample:
        return Sample(self.key, self.turn, self.mode)


class Ending(Record):
    """Why a run stopped before its work was done."""

    reason: str
    arm: Role | None = None
    """The arm at fault, if an arm was."""
    phase: str = ""
    """What the run was doing when it stopped, such as `starting` or `waiting for GPUs`."""
    line: str | None = None
    """The line of a log that states the failure, if there is one."""
    stopped_after: int | None = None
    """The number of tasks that made the verdict clear, where the run was stopped on purpose."""
