"""What a run finds: its episodes, its replayed requests, a router's counts, and why it ended."""

from typing import Literal, NamedTuple

from pydantic import JsonValue

from pytest_abgate.records.base import PairKey, Record, Role
from pytest_abgate.records.conversation import Fault, Reply


class Usage(Record):
    calls: int = 0
    prompt: int | None = None
    completion: int | None = None


class ModelCounts(Record):
    calls: int = 0
    """Those that were answered."""
    errors: int = 0
    prompt: int = 0
    completion: int = 0


class Routing(Record):
    """A router's own counts, over some span of time."""

    models: dict[str, ModelCounts] = {}
    classifiers: dict[str, ModelCounts] = {}
    requests: int = 0
    """Those for which it chose a model."""
    overhead_seconds: float = 0.0
    fallbacks: int = 0
    fail_opens: int | None = 0
    failed_attempts: int | None = 0
    """Its own retries included, which a model's `errors` leave out."""
    retried: int | None = 0
    """Calls that succeeded on one of those."""


class RouterCounts(Record):
    """What a router has counted since one sitting's episodes began. A sitting's last line counts."""

    arm: Role
    sitting: str
    routing: Routing


Blame = Literal["arm", "outage", "user", "judge", "harness", "deadline", "load"]
"""Who ended an episode early. Only `arm`, a live arm that answered badly, leads to a score.

`load` is a live arm that failed too many requests for its speed to count.
"""


class Keyed(Record):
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
    """None where the episode is unscored."""
    blame: Blame | None = None
    cause: str | None = None
    failed_checks: tuple[str, ...] = ()
    seconds: float = 0.0
    turns: int = 0
    retries: int | None = None
    """Of requests to the arm. Results that we did not record do not say."""
    simulator_retries: int = 0
    agent: Usage = Usage()
    user: Usage = Usage()
    judge: Usage = Usage()
    latencies: tuple[float, ...] = ()
    """The seconds that the arm took for each request that it answered."""
    repeats: tuple[dict[str, JsonValue], ...] = ()
    """In the throughput suite, the figures of each run of the load generator."""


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
    """Its calls are not the recorded ones, for whatever reason."""

    @property
    def sample(self) -> Sample:
        return Sample(self.key, self.turn, self.mode)


class Ending(Record):
    """Why a run stopped before its work was done."""

    reason: str
    arm: Role | None = None
    phase: str = ""
    line: str | None = None
    """The line of a log that says why."""
    stopped_after: int | None = None
    """The number of tasks that made the verdict clear, where the run was stopped on purpose."""
