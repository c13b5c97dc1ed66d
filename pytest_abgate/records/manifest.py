"""What a run sets out to do, and with what."""

from typing import NamedTuple

from pydantic import Field, JsonValue

from pytest_abgate.records.base import DEFAULT_TOLERANCE, ROLES, PairKey, Record, Role
from pytest_abgate.records.logprobs import LogprobRules


class Harness(Record):
    """The program that plays and scores a suite's episodes, such as τ²-bench."""

    name: str
    version: str
    fingerprint: str
    """A short text, such as a hash of the harness's code, that tells apart two harnesses of one version."""

    def __str__(self) -> str:
        return f"{self.name} {self.version} ({self.fingerprint})"


class Program(Record):
    """One server process of an arm."""

    name: str
    command: str
    version: str | None = None
    build: str | None = Field(default=None, exclude_if=lambda build: build is None)
    """A hash of the program's executable, or of its package's code. It is None if that is unknown."""


class Gpu(NamedTuple):
    """One GPU of the host."""

    number: int
    """The number that a leg uses. It counts within CUDA_VISIBLE_DEVICES if that is set, or else as nvidia-smi does."""
    id: str
    """The id that names the GPU's lock. It is the UUID if known, since CUDA and NVML can order GPUs differently."""
    name: str | None = None
    """The GPU's product name, or None if NVML does not know this GPU."""

    def __str__(self) -> str:
        return f"GPU {self.number}" + (f" ({self.name}, {self.id})" if self.name else "")


class ArmRecord(Record):
    """What the manifest records of one arm: its kind, its model, its programs and its GPUs."""

    name: str
    kind: str
    programs: tuple[Program, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    model: str | None = None
    commit: str | None = Field(default=None, exclude_if=lambda commit: commit is None)
    """The hub's commit of the model's weights. It is None for any other weights."""
    hashes: dict[str, str] = {}
    """Named hashes of anything else that decides the arm's answers, such as a router's routes."""
    routes: bool = False
    """Whether the arm is a router, whose own counts say which models answered."""
    hosted: bool = False
    """Whether a provider may serve the arm's models, so that their list prices apply."""
    uses: tuple[str, ...] = ()
    """The arm keys, such as `tool_parser`, that reach its server. Advice names no others."""
    model_files: str | None = None
    """The name of the folder, below `model/` in the run's folder, that keeps the small files of the arm's model."""


class KnownFailure(Record):
    """A failure that the user already knows of: the pattern that they wrote, and the cases that it matches."""

    pattern: str | None
    """It is None for an entry that names no case, and so holds for all of them."""
    cases: tuple[str, ...]
    fault: str | None = None
    """The fault that is expected. If it is set, a failure of another kind in the same case counts as new."""
    kind: str | None = None


class KnownDifference(Record):
    """A difference that the user has accepted. A part that is not given matches anything."""

    patterns: tuple[str, ...] = ()
    fault: str | None = None
    kind: str | None = None
    trigger: tuple[str, ...] | None = None
    rate: float | None = None


class CrossCheckRules(Record):
    """How a run's turns are put through both frontends, and how the result is judged."""

    recording: str | None = None
    """The folder of the run whose turns are checked, or None if they are this run's own."""
    turns: int | None = None
    """The number of turns in that folder which this run has to check."""
    as_recorded: tuple[Role, ...] = ()
    """The arms whose frontends are not started. Their prompts and replies are taken from the recording."""
    streams: bool = True
    strict: bool = False
    """Whether to look for defects that both frontends have, too."""
    prompts_may_differ: bool = False
    """Whether the arms differ on purpose in model, tokenizer or chat template."""
    engines_differ: str | None = None
    """What differs between the arms' engines. Equivalent frontends then do not show parity."""
    is_one_stack: bool = False
    """Whether both arms are of one kind, so that even that stack's own fields have to agree."""
    without_an_engine: tuple[Role, ...] = ()
    """The scripted arms, for whose settings those that the request calls for stand in."""
    missing_episodes: int = 0
    """How many of its planned episodes the recording lacks, if that is more than its `max_unscored` allows."""
    known: tuple[KnownDifference, ...] = ()
    """The known entries of a run that has none in its `Rules`."""


class Cases(Record):
    """The rules of a suite whose outputs are known, so that each difference is a proven defect."""

    open: tuple[str, ...] = ()
    """The cases in which no single answer is right, so that only whether the arms agree is reported."""
    known: tuple[KnownFailure, ...] = ()
    with_prompts: tuple[str, ...] = ()
    """The cases in which the prompts that the two engines get are compared too."""
    in_other_apis: tuple[str, ...] = ()
    """The cases that go through another API than chat. Each arm's prompt is then held against its own chat prompt."""
    prompts_may_differ: bool = False
    """Whether the arms differ on purpose in model, tokenizer or chat template."""
    plainest: str = "one-call-whole"
    """The case that any frontend passes if it has the right parser."""
    of_a_running_server: bool = False
    """Whether real models wrote the replies, so that each arm is only held to its requests."""
    apis_are_optional: bool = False
    """Whether the leg lists no APIs, so that one which no arm serves leaves no gap."""


class RecordedFault(Record):
    """A fault that a hook added, kept with the run so that its folder opens without that hook."""

    name: str
    meaning: str
    advice: str
    decides: bool
    harmless_to_scores: bool


DEFAULT_LATENCY_TOLERANCE = 0.25


class Rules(Record):
    """The leg's keys that the verdict depends on."""

    trials: int
    tolerance: float = DEFAULT_TOLERANCE
    max_unscored: float = 0.0
    known_faults: tuple[str, ...] = ()
    known: tuple[KnownDifference, ...] | None = None
    """The entries of the leg's `cases` file. If it is None, `cases` or `cross_check` has them."""
    latency_tolerance: float = DEFAULT_LATENCY_TOLERANCE
    added_faults: tuple[RecordedFault, ...] = ()
    stop_early: bool = False
    replay_turns: int = 0
    episode_timeout: float | None = None
    """The seconds of its arm's time that one episode may take, as `--timeout` gave them."""
    all_zero_from: int | None = None
    """The number of tasks from which rewards of 0 throughout, on both arms, mean a broken set-up."""
    pools_domains: bool = False
    """Whether every task weighs the same in the verdict. Otherwise every domain does."""
    cases: Cases | None = None
    strict: bool = False
    """Whether a proven defect of the candidate fails even if the baseline has it too."""
    tapped: bool = True
    """Whether the harness's model calls pass through the tap."""
    speed: bool = False
    """Whether the rewards are throughputs, which are judged by the spread of their repeats."""
    floors: dict[str, float] = {}
    """The candidate's lowest acceptable score, by domain."""
    prices: dict[str, tuple[float, float]] = {}
    """Each model's price, in dollars per million input and output tokens."""
    idle: tuple[Role, ...] = ()
    """The arms that play no episodes, because only their frontends are checked."""
    recorded: tuple[Role, ...] = ()
    """The arms whose token ids are recorded."""
    cross_check: CrossCheckRules | None = None
    logprobs: LogprobRules | None = None
    requests: bool = False
    """Whether each pair is one of the user's own requests, which has no score."""
    unusable: dict[str, str] = {}
    """Why a pair cannot be played, by the end of its node id."""

    @property
    def rests_on_its_check(self) -> bool:
        """Whether the cross-check is all that tests an arm, so that no pair can be judged before it."""
        return bool(self.idle or (self.requests and self.cross_check))


class Shard(Record):
    """Which part of a leg a run covers, when the leg's pairs are split among several runs."""

    number: int
    of: int
    whole: tuple[PairKey, ...]
    """The pairs of all the shards, in the leg's order."""

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


class MatrixCell(Record):
    """A leg's place in a matrix."""

    matrix: str
    cells: tuple[str, ...]
    """The names of all the matrix's cells."""
    values: dict[str, JsonValue]
    """The keys that the matrix gives this cell, by their dotted names."""


class Job(Record):
    """A sweep's note in a run's folder. It is written first, so that a run that never starts is still seen."""

    leg: str
    runner: str | None
    queued: str
    exit: int | None = None
    """The exit code of the leg's pytest, or None until that has ended."""
    problem: str | None = None
    """Why the leg could not be started, if it could not."""


FORMAT = 2


class Manifest(Record):
    """The description of a run, as manifest.json holds it: the leg, its arms, its harness and the selected pairs."""

    format: int = FORMAT
    leg: str
    settings: dict[str, JsonValue]
    """The keys of the leg, with any API key masked."""
    rules: Rules
    started: str
    abgate: str
    """The version of pytest-abgate that started the run."""
    harness: Harness
    tasks: dict[str, str]
    """The fingerprint of each domain's tasks."""
    baseline: ArmRecord | None
    candidate: ArmRecord
    pairs: tuple[PairKey, ...]
    judged: bool = True
    """Whether the run gets a verdict. A selection by node id or by outcome gets none."""
    shard: Shard | None = None
    cell: MatrixCell | None = None
    partial: bool = False
    """Whether the command line chose only some of the leg's tasks."""
    scripted: bool = False
    """Whether the scripted model stood behind every arm, so that no real model was scored."""
    scripted_parties: tuple[str, ...] | None = None
    """Which of `baseline`, `candidate`, `user` and `judge` were scripted, or None if the run did not record that."""
    notices: tuple[str, ...] = ()
    """What every report of this run has to say."""
    rerun: str
    """The command that reruns a pair, with `{node}` for the end of its node id."""
    resume: str | None = None
    """The command that finishes the run."""
    engine_check: str | None = None
    """The command that checks the candidate's engine against the reference, if we start that engine."""

    @property
    def roles(self) -> tuple[Role, ...]:
        return ROLES if self.baseline else ("candidate",)

    @property
    def players(self) -> tuple[Role, ...]:
        """The arms that play episodes."""
        return tuple(role for role in self.roles if role not in self.rules.idle)

    @property
    def whole(self) -> tuple[PairKey, ...]:
        """The run's pairs, together with those of the other shards if the run is a shard."""
        return self.shard.whole if self.shard else self.pairs

    @property
    def is_of_a_recording(self) -> bool:
        """Whether the run only checks an earlier run's recording, so that it is no night of its own."""
        return bool(self.rules.cross_check and self.rules.cross_check.recording)

    @property
    def identifiers(self) -> set[str]:
        """The names, versions and hashes by which a report or a resume tells the parts of this run apart."""
        names = {self.leg, self.harness.name, self.harness.version, self.harness.fingerprint, *self.tasks.values()}
        for arm in map(self.arm, self.roles):
            names |= {
                arm.name,
                arm.kind,
                arm.model or "",
                arm.commit or "",
                arm.model_files or "",
                *arm.hashes.values(),
            }
            names |= {program.version or "" for program in arm.programs}
        return names | {name for key in self.whole for name in (key.domain, key.task, key.node)}

    def arm(self, role: Role) -> ArmRecord:
        arm = self.baseline if role == "baseline" else self.candidate
        assert arm is not None
        return arm

    def rerun_command(self, key: PairKey) -> str:
        return self.rerun.replace("{node}", key.node)
