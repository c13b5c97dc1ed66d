"""What a run sets out to do, and with what."""

from typing import NamedTuple

from pydantic import JsonValue

from pytest_abgate.records.base import DEFAULT_TOLERANCE, ROLES, PairKey, Record, Role, slug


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
    """For its lock. The UUID where it is known, since CUDA and NVML can order GPUs differently."""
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
    uses: tuple[str, ...] = ()
    """The arm keys, such as `tool_parser`, that reach its server. Advice names no others."""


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


class RecordedFault(Record):
    """A fault that a hook added, kept with the run so that its folder opens without that hook."""

    name: str
    meaning: str
    advice: str
    decides: bool
    harmless_to_scores: bool


class Rules(Record):
    """The leg's keys that the verdict depends on."""

    trials: int
    tolerance: float = DEFAULT_TOLERANCE
    max_unscored: float = 0.0
    known_faults: tuple[str, ...] = ()
    added_faults: tuple[RecordedFault, ...] = ()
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
    """The scripted model stood behind every arm, so no real model was scored."""
    scripted_parties: tuple[str, ...] | None = None
    """Which of `baseline`, `candidate`, `user` and `judge` it played. None where the run did not record that."""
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
