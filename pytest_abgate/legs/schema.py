"""The keys of a leg and of its arms. Kinds and suites add their own by subclassing (docs/legs.md)."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue, SerializeAsAny

from pytest_abgate.legs import values as v
from pytest_abgate.records import DEFAULT_TOLERANCE, Role


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Quirks(Table):
    """Things that real models write and that a frontend should cope with, as rates per tool call."""

    unclosed_think: v.Share = 0.0
    text_before_call: v.Share = 0.0


class ModelScript(Table):
    """How one of a router's models differs from the others."""

    wrong_action: v.Share | None = None
    errors: v.Share = 0.0
    junk: v.Share = 0.0


class Script(Table):
    """How the scripted model behaves. By default it is faultless."""

    seed: int = 0
    wrong_action: v.Share = 0.0
    quirks: Quirks = Quirks()
    delay: v.Seconds = 0.0
    family: v.Word | None = None
    tokenizer: Literal["auto", "generated"] = "auto"
    models: dict[str, ModelScript] = {}


class Price(Table):
    """In dollars per million tokens."""

    input: v.Dollars
    output: v.Dollars


class Simulator(Table):
    model: v.Word
    url: v.Url | None = None
    api_key_env: v.Variable | None = None


class Arm(Table):
    kind: v.Word
    name: v.Word
    model: v.Word
    device: v.Device = "gpu"
    gpus: v.Gpus = ()
    tool_parser: v.Parser = None
    reasoning_parser: v.Parser = None
    venv: v.Location | None = None
    tp: v.Positive = 1
    nodes: v.Positive = 1
    max_model_len: v.Word = "auto"
    gpu_memory_utilization: v.Share = 0.9
    engine_args: v.Arguments = ()
    env: v.Env = {}
    model_cache: v.Location | None = None
    startup_timeout: v.Seconds = 1800
    script: Script = Script()
    api_key_env: v.Variable | None = None

    @property
    def gpus_needed(self) -> int:
        """Over all its nodes."""
        return self.tp

    @property
    def gpus_per_node(self) -> int:
        return -(-self.gpus_needed // self.nodes)

    @property
    def template_text(self) -> str | None:
        """The text of the arm's `chat_template`, where its kind has that key and the leg sets it."""
        path = getattr(self, "chat_template", None)
        return path.read_text(encoding="utf-8") if isinstance(path, Path) else None

    @property
    def key_variables(self) -> set[str]:
        return {self.api_key_env} if self.api_key_env else set()

    @property
    def exclusive(self) -> str | None:
        """Something that it has to have to itself while it is measured. Two arms that name the same take turns."""
        return None


SHARED_ARM_KEYS = (
    *("model", "device", "venv", "tp", "nodes", "max_model_len", "gpu_memory_utilization"),
    *("engine_args", "env", "model_cache", "startup_timeout", "script"),
    *(SHARED_KIND_KEYS := ("routes", "ep", "dp_attention", "chat_template")),
)
"""The arm keys that may stand on the leg, for both arms. The last are for the arms whose kind has them."""


class Leg(Table):
    name: v.Word
    suite: v.Word
    runner: v.Word | None = None
    baseline: SerializeAsAny[Arm] | None = None
    candidate: SerializeAsAny[Arm]
    domains: v.Words = ()
    tasks: v.Count = 0
    sample: Literal["first", "spread"] = "first"
    trials: v.Positive = 2
    concurrency: v.Positive = 16
    request_timeout: v.Seconds = 300
    domain_timeout: v.Seconds = 5400
    tolerance: v.Share = DEFAULT_TOLERANCE
    max_unscored: v.Share = 0.0
    known_faults: v.Words = ()
    sampling: dict[str, JsonValue] = {}
    max_steps: v.Positive = 200
    mode: Literal["concurrent", "sequential"] = "concurrent"
    harness_venv: v.Location | None = None
    harness_env: v.Env = {}
    scripted: bool = False
    min_score: v.Number | dict[str, v.Number] | None = None
    slurm: dict[v.Word, bool | v.Word] = {}
    prices: dict[str, Price] = {}
    user: Simulator = Simulator(model="gpt-5.2")
    judge: Simulator = Simulator(model="gpt-4.1-2025-04-14")
    replay_turns: v.Count = 200
    stop_early: bool = False
    checks: v.Locations = ()
    cases: v.Location | None = None
    lock_timeout: v.Seconds = 9000
    host_lock: v.Location | None = None
    clear_gpus: bool = False

    def arm(self, role: Role) -> Arm:
        return self.arms[role]

    def title(self, role: Role) -> str:
        """How a message names the arm."""
        name = self.arm(role).name
        return role if name == role else f"{role} ({name})"

    @property
    def arms(self) -> dict[Role, Arm]:
        return (
            {"baseline": self.baseline, "candidate": self.candidate} if self.baseline else {"candidate": self.candidate}
        )

    @property
    def slots(self) -> int:
        """Episodes in flight per arm."""
        return self.concurrency

    @property
    def floors(self) -> dict[str, float]:
        given = self.min_score if isinstance(self.min_score, dict) else dict.fromkeys(self.domains, self.min_score)
        return {domain: floor for domain in self.domains if (floor := given.get(domain)) is not None}
