"""The summary of a run. Its fields are the keys of summary.json, which are never renamed. Unknown is None, never 0."""

from pydantic import JsonValue

from pytest_abgate.records import FORMAT, ArmRecord, Harness, Record, Role
from pytest_abgate.stats.figures import Figure
from pytest_abgate.stats.verdict import State


class VerdictSummary(Record):
    state: State | None
    """None for a selection by node id or by outcome, and for a shard."""
    reasons: tuple[str, ...]
    causes: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    p: float | None = None
    bare_rule: bool | None = None
    only_under_floor: bool = False
    """It is a regression because of `min_score` alone."""
    cause_names: tuple[str, ...] = ()
    """The fault or the phrase that each of `causes` is about."""


class Tokens(Record):
    prompt: int | None = None
    completion: int | None = None
    classifier: int | None = None
    """A router's own, which no reply's usage holds."""
    total: int | None = None


class Latency(Record):
    """In seconds."""

    median: float | None = None
    p95: float | None = None


class Cost(Record):
    """In dollars, of the arm's models and classifier."""

    total: float | None = None
    per_solved: float | None = None
    solved: int | None = None
    prices: str | None = None
    """`given`, `list` or `given and list`."""


class RouterSummary(Record):
    """All None where the router's counts could not be read."""

    models: dict[str, int] | None = None
    """The calls that each model answered."""
    overhead_ms: float | None = None
    """The mean time for choosing a model, the classifier's included."""
    classifier_calls: int | None = None
    errors: int | None = None
    retried: int | None = None
    fallbacks: int | None = None
    fail_opens: int | None = None
    tokens: int | None = None
    """Of the answers, as the router counted them."""


class ArmScores(Record):
    pass1: float | None
    passk: float | None
    n_tasks: int | None
    n_sims: int | None


class ArmSummary(ArmRecord):
    scores: dict[str, ArmScores]
    timed_out: tuple[str, ...]
    faults: dict[str, int] | None
    retries: int | None
    tokens: Tokens
    latency: Latency = Latency()
    episode_latency: Latency = Latency()
    cost: Cost = Cost()
    router: RouterSummary | None = None


class Size(Record):
    tasks: int | None
    sims: int | None


class Figures(Record):
    pass1: Figure
    passk: Figure
    pass_at: dict[int, Figure]
    wins: int | None
    losses: int | None


class DomainSummary(Figures):
    domain: str
    n: dict[Role, Size]


class Overall(Figures):
    n: dict[Role, int | None]
    tasks: int | None


class Unscored(Record):
    arm: str
    cause: str
    episodes: int


class Coverage(Record):
    pairs: int
    scored: int
    unscored: tuple[Unscored, ...] = ()
    allowed: bool = True
    """Whether the unscored pairs, if any, leave the run complete."""


class Loss(Record):
    domain: str
    task: str
    trial: int
    cause: str
    turn: int | None
    detail: str
    failed_checks: tuple[str, ...]
    rerun: str


class SimulatorSummary(Record):
    calls: int = 0
    retries: int = 0
    tokens: Tokens = Tokens()


class ReplaySummary(Record):
    requests: int
    changed: dict[Role, int]
    """Answers whose calls are not the recorded ones. The baseline's are the control."""


class CaseCounts(Record):
    """Of one group of conformance tests."""

    tests: int
    exact: int
    new: int
    known: int
    """These two are the tests that only the candidate fails."""
    both_fail: int
    baseline_fails: int
    agree: int
    differ: int
    """These two are the tests in which no one answer is right."""


class Level(Record):
    """One concurrency of the throughput suite."""

    conc: int
    baseline: dict[str, JsonValue] | None
    candidate: dict[str, JsonValue] | None
    """The medians over the repeats, under InferenceX's keys."""
    change: float | None = None
    """In throughput, as a share of the baseline's."""
    p: float | None = None
    outcome: str


class Summary(Record):
    format: int = FORMAT
    leg: str
    scoring: str | None = None
    """How the run was judged: `paired`, `exact`, `speed` or `floor`. None for score files, shown as paired."""
    verdict: VerdictSummary
    baseline: ArmSummary | None
    """None in a leg with only a candidate."""
    candidate: ArmSummary
    incomplete: dict[str, str]
    per_domain: tuple[DomainSummary, ...]
    overall: Overall
    k: int | None
    binary: bool
    """Every reward is 0 or 1. Otherwise pass1 is the mean reward, and passk is unknown."""
    tolerance: float
    scripted: bool
    scripted_parties: tuple[str, ...] | None = None
    harness: Harness | None
    notices: tuple[str, ...]
    coverage: Coverage | None
    """None for score files, which hold no pairs."""
    lost: tuple[Loss, ...]
    simulator: SimulatorSummary
    replay: ReplaySummary | None = None
    cases: dict[str, CaseCounts] | None = None
    throughput: tuple[Level, ...] | None = None
    min_score: dict[str, float] = {}
    fault_meanings: dict[str, str] = {}
    """What each fault that an arm showed means."""

    @property
    def arms(self) -> dict[Role, ArmSummary]:
        return (
            {"baseline": self.baseline, "candidate": self.candidate} if self.baseline else {"candidate": self.candidate}
        )

    def best_throughput(self, role: Role) -> float | None:
        """The arm's most tokens a second per GPU at any concurrency, or None if that was not measured."""
        points = [getattr(level, role) or {} for level in self.throughput or ()]
        return max(filter(None, (point.get("tput_per_gpu") for point in points)), default=None)
