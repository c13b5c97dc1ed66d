"""The frozen values that cross layers. Most are also the rows of a run's folder (docs/run-folder.md)."""

import datetime
import hashlib
import re
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, JsonValue

Role = Literal["baseline", "candidate"]
ROLES: tuple[Role, Role] = ("baseline", "candidate")

Party = Literal["agent", "user", "judge"]
"""Whom a harness calls: the arm, the user simulator or the judge."""


def other(role: Role) -> Role:
    return "candidate" if role == "baseline" else "baseline"


def slug(text: str) -> str:
    """A name that is safe in a shell and as one path component. A long or odd one keeps a hash, to stay unique."""
    if re.fullmatch(r"\w[\w-]{0,39}", text, re.ASCII):
        return text
    words = re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:40].strip("-")
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
    return f"{words}-{digest}" if words else digest


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class PairKey(NamedTuple):
    domain: str
    task: str
    trial: int

    @property
    def name(self) -> str:
        """The last part of the pair's node id."""
        return f"task-{slug(self.task)}.t{self.trial}"

    @property
    def task_key(self) -> tuple[str, str]:
        return self.domain, self.task

    def __str__(self) -> str:
        return f"{self.domain} {self.name}"


class Exchange(Record):
    """One model call as the tap saw it. Its retries are counted, and only the last answer is kept."""

    party: Party
    request: str
    status: int | None = None
    response: str = ""
    error: str | None = None
    """Why no usable answer came: set for every status but 200, and for no status at all."""
    timed_out: bool = False
    seconds: float = 0.0
    retries: int = 0
    shared: bool = False
    """The answer was the one that the other arm's episode got, so it cost nothing."""
    served_by: str | None = None
    """The model that a router chose."""


class Call(Record):
    name: str
    arguments: JsonValue
    """As it came, which should be a string that holds a JSON object."""
    id: str | None = None


class Message(Record):
    role: str
    content: str = ""
    calls: tuple[Call, ...] = ()


class Reply(Record):
    """An arm's answer, with the harmless differences between servers taken out."""

    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    finish: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Fault(Record):
    name: str
    detail: str
    kind: str | None = None
    """What was done wrong, in words that fit every instance, so that failures can be grouped."""


class Turn(Record):
    """One request to the arm: what was new in it, and what came back."""

    incoming: tuple[Message, ...] = ()
    reply: Reply | None = None
    error: str | None = None
    faults: tuple[Fault, ...] = ()
    prompt: str | None = None
    """What the engine was given, where a scripted one was asked."""
    exact: bool = False
    """Its faults come from the known output, so the other arm's reply can add none."""
    served_by: str | None = None


class Transcript(Record):
    turns: tuple[Turn, ...] = ()
    harness: JsonValue = None
    """The harness's own record, in its own format. An episode that ended in an exception has none."""
    evidence: dict[str, str] = {}
    """What a bug report on this episode needs, by heading."""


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


class Metered(Record):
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


class Harness(Record):
    name: str
    version: str
    fingerprint: str

    def __str__(self) -> str:
        return f"{self.name} {self.version} ({self.fingerprint})"


class Program(Record):
    """One server process of an arm."""

    name: str
    command: str
    version: str | None = None


class Gpu(NamedTuple):
    number: int
    """As the leg counts: within CUDA_VISIBLE_DEVICES if that is set, and otherwise as nvidia-smi does."""
    id: str
    """For locks and for CUDA. The UUID where it is known, since CUDA and NVML can order GPUs differently."""
    name: str | None = None
    """None where NVML does not know this GPU."""

    def __str__(self) -> str:
        return f"GPU {self.number}" + (f" ({self.name}, {self.id})" if self.name else "")


class ArmRecord(Record):
    name: str
    kind: str
    programs: tuple[Program, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    model: str | None = None
    hashes: dict[str, str] = {}
    """Of what else decides its answers, such as a router's routes."""
    routes: bool = False
    """It is a router, so its own counts say which models answered."""
    hosted: bool = False
    """Someone else may serve its models, so their list prices apply."""


class KnownFailure(Record):
    pattern: str
    cases: tuple[str, ...]
    fault: str | None = None
    """With one, a failure of another kind in the same case is new."""


class Cases(Record):
    """The rules of a suite whose outputs are known, so that each difference is a proven defect."""

    open: tuple[str, ...] = ()
    """No one answer is right, so only whether the arms agree is reported."""
    known: tuple[KnownFailure, ...] = ()
    with_prompts: tuple[str, ...] = ()
    """The prompts that the two engines get are to be compared."""


class Rules(Record):
    """The leg's keys that the verdict depends on."""

    trials: int
    tolerance: float = 0.02
    max_unscored: float = 0.0
    known_faults: tuple[str, ...] = ()
    stop_early: bool = False
    replay_turns: int = 0
    all_zero_from: int | None = None
    """From this many tasks on, rewards of 0 throughout on both arms mean a broken set-up."""
    cases: Cases | None = None
    tapped: bool = True
    speed: bool = False
    """Rewards are throughputs, which are judged by the spread of their repeats."""
    floors: dict[str, float] = {}
    prices: dict[str, tuple[float, float]] = {}
    """Each model's dollars per million tokens, in and out."""


class Shard(Record):
    number: int
    of: int
    whole: tuple[PairKey, ...]
    """The pairs of all the shards, in the leg's order."""

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


class Job(Record):
    """A sweep's note in a run's folder, there before the run, so that one that never starts is still seen."""

    leg: str
    runner: str | None
    queued: str
    exit: int | None = None
    """pytest's. None until it has ended."""
    problem: str | None = None
    """Why it could not be started."""


FORMAT = 1


class Manifest(Record):
    format: int = FORMAT
    leg: str
    settings: dict[str, JsonValue]
    """The resolved leg."""
    rules: Rules
    started: str
    abgate: str
    harness: Harness
    tasks: dict[str, str]
    """Each domain's fingerprint."""
    baseline: ArmRecord | None
    candidate: ArmRecord
    pairs: tuple[PairKey, ...]
    judged: bool = True
    """False for a selection by node id or by outcome, which gets no verdict."""
    shard: Shard | None = None
    scripted: bool = False
    notices: tuple[str, ...] = ()
    rerun: str
    """The command that reruns a pair, with `{node}` for the end of its node id."""

    @property
    def roles(self) -> tuple[Role, ...]:
        return ROLES if self.baseline else ("candidate",)

    @property
    def whole(self) -> tuple[PairKey, ...]:
        return self.shard.whole if self.shard else self.pairs

    def arm(self, role: Role) -> ArmRecord:
        arm = self.baseline if role == "baseline" else self.candidate
        assert arm is not None
        return arm

    def rerun_command(self, key: PairKey) -> str:
        return self.rerun.replace("{node}", f"{slug(key.domain)}::{key.name}")
