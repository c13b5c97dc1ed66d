"""The keys of a leg and of its arms. Kinds and suites add their own by subclassing (docs/reference/legs.md)."""

from pathlib import Path
from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict, JsonValue, SerializeAsAny

from pytest_abgate.legs import values as v
from pytest_abgate.records import DEFAULT_TOLERANCE, Role


class Table(BaseModel):
    """The base of every table in legs.toml. A table is frozen, and refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Quirks(Table):
    """Things that real models write and that a frontend should cope with, as rates per tool call."""

    unclosed_think: v.Share = 0.0
    text_before_call: v.Share = 0.0


class ModelScript(Table):
    """How the scripted model behaves as one of a router's models, where that differs from the arm's `script`."""

    wrong_action: v.Share | None = None
    fails_below: v.Share = 0.0
    errors: v.Share = 0.0
    junk: v.Share = 0.0


class Script(Table):
    """An arm's `script` table, which says how the scripted model behaves. By default it is faultless."""

    seed: int = 0
    wrong_action: v.Share = 0.0
    quirks: Quirks = Quirks()
    delay: v.Seconds = 0.0
    family: v.FamilyName | None = None
    tokenizer: Literal["auto", "generated"] = "auto"
    models: dict[str, ModelScript] = {}


class Price(Table):
    """A model's price, in dollars per million tokens."""

    input: v.Dollars
    output: v.Dollars


class Simulator(Table):
    """The model that plays the user or the judge: its litellm name, and optionally its URL and its key's variable."""

    model: v.Word
    url: v.Url | None = None
    api_key_env: v.Variable | None = None


class Arm(Table):
    """The keys of one arm of a leg: the model, and the way in which it is served (docs/reference/legs.md).

    A kind with keys of its own subclasses this pydantic model, adds a field for each key, and names the subclass in
    `Kind.keys`.
    """

    kind: v.Word
    """The name of the `Kind` that launches the arm."""
    name: v.Word
    """The arm's name in reports. It defaults to the kind, or to the role if both arms are of one kind."""
    model: v.Word
    """A hub id or a folder. It is also the name under which the model is served."""
    device: v.Device = "gpu"
    gpus: v.Gpus = ()
    """The numbers of the GPUs that the leg lists, or `auto`. The GPUs that the arm gets are in `Place.gpus`."""
    tool_parser: v.Parser = None
    reasoning_parser: v.Parser = None
    venv: v.Location | None = None
    """The environment whose `bin` is searched first for the arm's programs."""
    tp: v.Positive = 1
    """The tensor-parallel size."""
    nodes: v.Positive = 1
    """The number of hosts that the arm spans under Slurm."""
    max_model_len: v.Word = "auto"
    gpu_memory_utilization: v.Share = 0.9
    engine_args: v.Arguments = ()
    env: v.Env = {}
    """Variables for the arm's processes. A kind passes them on in `Step.env`."""
    model_cache: v.Location | None = None
    """The folder in which weights are staged, cached and downloaded."""
    startup_timeout: v.Seconds = 1800
    script: Script = Script()
    api_key_env: v.Variable | None = None
    """The name of the variable that holds the arm's key."""

    @property
    def gpus_needed(self) -> int:
        """The number of GPUs that the arm needs, over all its nodes."""
        return self.tp

    @property
    def gpus_per_node(self) -> int:
        """The number of GPUs that the arm needs on each node, rounded up."""
        return -(-self.gpus_needed // self.nodes)

    @property
    def template_text(self) -> str | None:
        """The text of the arm's `chat_template`, where its kind has that key and the leg sets it."""
        path = getattr(self, "chat_template", None)
        return path.read_text(encoding="utf-8") if isinstance(path, Path) else None

    @property
    def key_variables(self) -> set[str]:
        """The names of the variables that hold the arm's keys. Their values are masked, and are not inherited."""
        return {self.api_key_env} if self.api_key_env else set()

    @property
    def exclusive(self) -> str | None:
        """The name of something, such as a proxy, that the arm must have to itself while it is measured, or None.

        Two arms that name the same thing take turns.
        """
        return None


SHARED_KIND_KEYS = ("routes", "ep", "dp_attention", "chat_template")
"""The keys that may stand on the leg, and that go only to the arms whose kind has them."""
SHARED_ARM_KEYS = (
    "model",
    "device",
    "venv",
    "tp",
    "nodes",
    "max_model_len",
    "gpu_memory_utilization",
    "engine_args",
    "env",
    "model_cache",
    "startup_timeout",
    "script",
    *SHARED_KIND_KEYS,
)
"""The arm keys that may stand on the leg, for both arms."""


class Leg(Table):
    """The keys of one leg: the arms to compare, the suite to run on them, and the verdict's rules.

    A suite with keys of its own subclasses this pydantic model, and names the subclass in `Suite.keys`.
    """

    takes_gpus: ClassVar[bool] = True
    """Whether a run of this suite can take GPUs. If not, the arms' lists of GPUs need not fit together."""
    only_locate: ClassVar[tuple[str, ...]] = ()
    """Those of a suite's own keys that only say where something is, and so cannot change an episode."""
    name: v.Word
    suite: v.Word
    runner: v.Word | None = None
    baseline: SerializeAsAny[Arm] | None = None
    """The arm that the candidate is compared with. It is None if the candidate is only held to `min_score`."""
    candidate: SerializeAsAny[Arm]
    domains: v.Words = ()
    tasks: v.Count = 0
    """The most tasks to run in each domain. 0 means all of them."""
    sample: Literal["auto", "first", "spread"] = "auto"
    """Which tasks a cap keeps. `auto` is `spread` in a domain with several families, and otherwise `first`."""
    trials: v.Trials = 2
    """How many times each task is played on each arm. It is also the k of pass^k."""
    concurrency: v.Positive = 16
    request_timeout: v.Seconds = 300
    domain_timeout: v.Seconds = 5400
    tolerance: v.Share = DEFAULT_TOLERANCE
    """The drop in a score that does not matter."""
    max_unscored: v.Share = 0.0
    """The share of pairs that may stay unscored in a complete run."""
    known_faults: v.Words = ()
    """The faults that are reported, but decide nothing."""
    sampling: dict[str, JsonValue] = {}
    """Request fields for both arms, such as `max_tokens`."""
    max_steps: v.Positive = 200
    mode: Literal["concurrent", "sequential", "shadow"] = "concurrent"
    harness_venv: v.Location | None = None
    harness_env: v.Env = {}
    allow_code_execution: bool = False
    """Whether tasks may run which execute what the model writes."""
    scripted: bool = False
    min_score: v.Number | dict[str, v.Number] | None = None
    """A floor under the candidate's score: one number for every domain, or a table by domain."""
    slurm: dict[v.Word, bool | v.Word] = {}
    prices: dict[str, Price] = {}
    max_cost: v.Dollars | None = None
    """The dollars that a run may spend on hosted models, over all its sittings."""
    user: Simulator = Simulator(model="gpt-5.2")
    judge: Simulator = Simulator(model="gpt-5.2-2025-12-11")
    replay_turns: v.Count = 200
    record_tokens: bool | None = None
    """Whether each turn's token ids are kept. By default they are, where both arms' kinds can give them."""
    cross_check: bool | None = None
    """Whether the recorded turns are put through both frontends. By default they are, where both kinds allow that."""
    cross_check_streams: bool = True
    cross_check_timeout: v.Seconds = 1800
    stop_early: bool = False
    checks: v.Locations = ()
    """Test files to run beside the pairs."""
    cases: v.Location | None = None
    """A file of the user's own conformance cases, and of known failures and differences."""
    strict: bool | None = None
    """Whether, in the exact suites, a defect that both arms have fails too. By default only a lone candidate is."""
    labels: dict[str, str | int | float | bool] = {}
    """Free text by key, which every summary and collected row carries."""
    share_baseline: bool = False
    """Whether, in a sweep, cells with the same baseline play it once."""
    lock_timeout: v.Seconds = 9000
    host_lock: v.Location | None = None
    clear_gpus: bool = False

    @classmethod
    def keys_of_an_episode(cls) -> list[str]:
        """The keys that change what an arm is asked, or how its answers are scored."""
        own = [key for key in cls.model_fields if key not in Leg.model_fields and key not in cls.only_locate]
        return ["suite", "sampling", "max_steps", "user", "judge", *own]

    def arm(self, role: Role) -> Arm:
        return self.arms[role]

    def title(self, role: Role) -> str:
        """How a message names the arm."""
        name = self.arm(role).name
        return role if name == role else f"{role} ({name})"

    @property
    def arms(self) -> dict[Role, Arm]:
        """The leg's arms by role, with the baseline first if there is one."""
        if self.baseline:
            return {"baseline": self.baseline, "candidate": self.candidate}
        return {"candidate": self.candidate}

    @property
    def is_strict(self) -> bool:
        return self.baseline is None if self.strict is None else self.strict

    @property
    def slots(self) -> int:
        """The number of episodes that each arm may have in flight."""
        return self.concurrency

    @property
    def floors(self) -> dict[str, float]:
        """The `min_score` of each of the leg's domains that has one."""
        if self.min_score is None:
            return {}
        if isinstance(self.min_score, dict):
            return {domain: self.min_score[domain] for domain in self.domains if domain in self.min_score}
        return dict.fromkeys(self.domains, self.min_score)
