"""The summary of a run. Its fields are the keys of summary.json, which are never renamed. Unknown is None, never 0."""

from typing import Literal

from pydantic import Field, JsonValue

from pytest_abgate.records import FORMAT, ArmRecord, Harness, Record, Role
from pytest_abgate.stats.scores import Figure
from pytest_abgate.verdict.scores import State

ABOVE_FLOOR = "above its floor"
"""What reports call the state `parity` of a lone candidate, which is on a par with nothing."""


class VerdictSummary(Record):
    """The verdict of a run, with the sentences that explain it."""

    state: State | None
    """The verdict itself. It is None for a selection by node id or by outcome, and for a shard."""
    reasons: tuple[str, ...]
    causes: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    """Things that are worth a look, but decide nothing."""
    p: float | None = None
    bare_rule: bool | None = None
    """Whether the plain rule, that any drop of over 2 points is a regression, would call this run one."""
    resume: str | None = None
    """The command that finishes the run, if it has work left."""
    only_under_floor: bool = False
    """Whether the run is a regression because of `min_score` alone."""
    cause_names: tuple[str, ...] = ()
    """The fault or the phrase that each of `causes` is about."""
    cause_reruns: tuple[str, ...] = ()
    """For each of `causes`, the command that reruns a pair which shows it. It is empty where there is no leg to run."""


class Tokens(Record):
    """The tokens that an arm or the simulators used."""

    prompt: int | None = None
    completion: int | None = None
    classifier: int | None = None
    """The tokens of a router's classifier, which no reply's usage holds."""
    total: int | None = None


class Latency(Record):
    """The median and the 95th percentile of a duration, in seconds."""

    median: float | None = None
    p95: float | None = None


class Cost(Record):
    """The cost of an arm's models and classifier, in dollars."""

    total: float | None = None
    per_solved: float | None = None
    solved: int | None = None
    prices: str | None = None
    """Where the prices came from: `given`, `list` or `given and list`."""


class RouterSummary(Record):
    """What an arm's router did. Every field is None if the router's counts could not be read."""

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
    """The tokens of the answers, as the router counted them."""


class ArmScores(Record):
    """One arm's scores in one domain, with the numbers of tasks and episodes behind them."""

    pass1: float | None
    passk: float | None
    n_tasks: int | None
    n_sims: int | None


class ArmSummary(ArmRecord):
    """One arm's description, with its scores, its faults and what it spent."""

    scores: dict[str, ArmScores]
    timed_out: tuple[str, ...]
    """The domains in which the arm ran out of time."""
    faults: dict[str, int] | None
    retries: int | None
    dropped_attempts: dict[str, int] | None = None
    """The attempts that another attempt replaced, by cause. It is None in other programs' results."""
    tokens: Tokens
    latency: Latency = Latency()
    episode_latency: Latency = Latency()
    cost: Cost = Cost()
    router: RouterSummary | None = None


class Size(Record):
    """The numbers of tasks and of episodes that an arm's score rests on."""

    tasks: int | None
    sims: int | None


class Figures(Record):
    """Both arms' pass^k over some tasks, and the number of those tasks that the candidate won and lost."""

    pass1: Figure
    passk: Figure
    pass_at: dict[int, Figure]
    wins: int | None
    losses: int | None


class DomainSummary(Figures):
    """The figures of one domain."""

    domain: str
    n: dict[Role, Size]


class Overall(Figures):
    """The figures of all domains together. `n` counts each arm's episodes."""

    n: dict[Role, int | None]
    tasks: int | None


class Unscored(Record):
    """The number of an arm's episodes that one cause left without a score."""

    arm: str
    cause: str
    episodes: int


class Coverage(Record):
    """How many of a run's pairs were scored, and why the others were not."""

    pairs: int
    scored: int
    unscored: tuple[Unscored, ...] = ()
    allowed: bool = True
    """Whether the unscored pairs, if any, leave the run complete."""
    skipped: int = 0
    """The conformance tests that the scripted model cannot play. `pairs` leaves them out."""
    unusable: tuple[str, ...] = ()
    """Each line of the user's requests that cannot be used, with the cause."""


class Loss(Record):
    """A pair that the candidate lost, with its cause and the command that reruns it."""

    domain: str
    task: str
    trial: int
    cause: str
    turn: int | None
    detail: str
    failed_checks: tuple[str, ...]
    rerun: str
    served_by: str | None = Field(default=None, exclude_if=lambda model: model is None)
    """The model that the candidate's router chose for the turn at which the arms parted."""


class SimulatorSummary(Record):
    """What the simulated user and the judge used, on both arms together."""

    calls: int = 0
    retries: int = 0
    tokens: Tokens = Tokens()


class ReplaySummary(Record):
    """The result of sending recorded requests to both arms again."""

    requests: int
    changed: dict[Role, int]
    """The number of each arm's answers whose calls are not the recorded ones. The baseline is the control."""


class CaseCounts(Record):
    """The outcomes of one group of conformance tests."""

    tests: int
    exact: int
    new: int
    known: int
    """`new` and `known` count the tests that only the candidate fails."""
    both_fail: int
    baseline_fails: int
    agree: int
    differ: int
    """`agree` counts the open tests on which the arms agree, and `differ` all tests that are only `changed`."""
    flaky: int = 0
    skipped: int = 0


class CrossCheckCounts(Record):
    """The recorded turns, by what the cross-check found. A turn can count as differing in several ways."""

    turns: int
    same: int
    prompt_differs: int
    reply_differs: int
    settings_differ: int | None
    """It is None if no turn's settings could be compared, as with an arm that is taken from vLLM's recording."""
    unchecked: int
    equivalent: bool
    """Whether every turn was checked and none differs."""
    conversations: int = 0
    """The number of distinct sequences of output ids among the checked episodes."""


class Defect(Record):
    """One defect of a frontend, or one difference between the two, with the number of tests that show it."""

    fault: str
    kind: str | None
    arm: Role
    tests: int
    status: Literal["new", "changed", "known", "mended", "shared"]
    """No referee decides a `changed` difference.

    `mended` is a defect that only the baseline has, and `shared` is one that both arms have in the same test.
    """


class DefectExample(Record):
    """The smallest test that shows a defect."""

    defect: Defect
    test: str
    detail: str
    rerun: str


class CheckedDomain(Record):
    """The cross-check's counts in one domain."""

    pairs: int
    counts: CrossCheckCounts


class Level(Record):
    """The results of one concurrency of the throughput suite."""

    conc: int
    baseline: dict[str, JsonValue] | None
    candidate: dict[str, JsonValue] | None
    """Each arm's medians over the repeats, under InferenceX's keys."""
    change: float | None = None
    """The change in throughput, as a share of the baseline's."""
    p: float | None = None
    outcome: str


class WorstToken(Record):
    """A token on whose probability the arms differ most, with the text that led up to it."""

    test: str
    position: int
    """Its place in the reply, counted from 1."""
    before: str
    token: str
    candidate: float
    baseline: float
    """`candidate` and `baseline` are the probabilities that the arms give to the token."""


class SamplerSetting(Record):
    """The sampler's test under one setting."""

    asked: str
    tokens: int
    z: float | None
    """It is below 0 if the tokens are likelier than they should be, and None if too few of them had a choice."""
    fails: bool


class Stretch(Record):
    """The divergence and the noise over some positions in the replies. Either is None if no reply got that far."""

    position: float
    kl: float | None
    noise: float | None


class LogprobDomain(Record):
    """The divergence of the candidate's tokens from the baseline's distribution in one domain, in nats a token."""

    kl: float | None
    interval: tuple[float, float] | None
    noise: float | None
    tokens: int
    requests: int
    limit: float
    state: Literal["over", "under", "unclear"]
    unclear_because: Literal["few requests", "not tested", "noisy", "scripted", "near the limit"] | None = None
    met_its_condition: int = 0
    """The requests that were shown to hit the cache, or to overlap with others. In other domains, all count."""
    sampler: tuple[SamplerSetting, ...] = ()
    loops: dict[Role, int] = {}
    """Each arm's replies that end in a loop."""
    worst_tokens: tuple[WorstToken, ...] = ()
    by_position: tuple[Stretch, ...] = ()


class LogprobSummary(Record):
    """The results of the logprobs suite."""

    limit: float
    """The largest of the domains' limits."""
    domains: dict[str, LogprobDomain]

    @property
    def worst(self) -> float | None:
        """The largest divergence of any domain."""
        return max((each.kl for each in self.domains.values() if each.kl is not None), default=None)


class Summary(Record):
    """Everything that the reports say of a run. It is saved as summary.json."""

    format: int = FORMAT
    leg: str
    suite: str | None = None
    started: str | None = None
    sources: tuple[str, ...] = ()
    """Where the arms' results were read from, if they are saved results."""
    labels: dict[str, JsonValue] = {}
    scoring: str | None = None
    """How the run was judged: which evidence it has. It is None for score files, which are shown as paired."""
    verdict: VerdictSummary
    baseline: ArmSummary | None
    """The baseline's summary, or None in a leg with only a candidate."""
    candidate: ArmSummary
    incomplete: dict[str, str]
    """The reason why an arm's results are incomplete, by the arm's name."""
    per_domain: tuple[DomainSummary, ...]
    overall: Overall
    mean_of_domains: Figures | None = None
    """The plain mean of the domains, in a suite whose `overall` is the mean of all tasks."""
    k: int | None
    binary: bool
    """Whether every reward is 0 or 1. Otherwise pass1 is the mean reward, and passk is unknown."""
    tolerance: float
    scripted: bool
    scripted_parties: tuple[str, ...] | None = None
    harness: Harness | None
    notices: tuple[str, ...]
    coverage: Coverage | None
    """How many pairs were scored. It is None for score files, which hold no pairs."""
    lost: tuple[Loss, ...]
    simulator: SimulatorSummary
    replay: ReplaySummary | None = None
    cases: dict[str, CaseCounts] | None = None
    cross_check: CrossCheckCounts | None = None
    cross_check_by_domain: dict[str, CheckedDomain] | None = None
    defects: tuple[Defect, ...] | None = None
    """The defects that exact evidence proves. It is None in a run that has no such evidence."""
    defect_examples: tuple[DefectExample, ...] | None = None
    """In conformance, an example of each of `defects`."""
    throughput: tuple[Level, ...] | None = None
    logprobs: LogprobSummary | None = None
    min_score: dict[str, float] = {}
    fault_meanings: dict[str, str] = {}
    """What each fault that an arm showed means."""

    @property
    def arms(self) -> dict[Role, ArmSummary]:
        if self.baseline:
            return {"baseline": self.baseline, "candidate": self.candidate}
        return {"candidate": self.candidate}

    @property
    def state_in_words(self) -> str:
        """What reports call the verdict's state."""
        if self.verdict.state == "parity" and self.baseline is None:
            return ABOVE_FLOOR
        return self.verdict.state or "none"

    def best_throughput(self, role: Role) -> float | None:
        """The arm's most tokens a second per GPU at any concurrency, or None if that was not measured."""
        points = [getattr(level, role) or {} for level in self.throughput or ()]
        return max(filter(None, (point.get("tput_per_gpu") for point in points)), default=None)
