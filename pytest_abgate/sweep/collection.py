"""Many runs as one table, with their failures by cause, each runner's success rate, and trends."""

from collections.abc import Iterable, Sequence

from pydantic import JsonValue

from pytest_abgate.records import FORMAT, Record
from pytest_abgate.sweep.choice import Choice, choices_among
from pytest_abgate.sweep.nights import Pool, pool_of
from pytest_abgate.sweep.rows import rows_of
from pytest_abgate.sweep.status import RECORDED, RunStatus

ON_A_CPU = "(CPU)"


class Rate(Record):
    """How many of a runner's runs succeeded. A run succeeds by reaching a verdict, whichever that is."""

    runs: int
    succeeded: int
    rate: float


class Group(Record):
    """The legs that failed in the same phase for the same cause."""

    cause: str
    status: str
    phase: str
    line: str
    remedy: str | None
    legs: tuple[str, ...]


class Collection(Record):
    """Everything that `abgate collect` and `abgate sweep` report about a set of runs."""

    format: int = FORMAT
    legs: tuple[RunStatus, ...]
    """The newest night of each leg and suite, or its newest run if it has no night."""
    failures: tuple[Group, ...]
    runners: dict[str, Rate]
    """Each runner's success rate, over all runs and not only the newest."""
    trends: dict[str, tuple[RunStatus, ...]]
    """The runs of each leg that has several, oldest first."""
    pools: dict[str, Pool] = {}
    """What the last nights of each of the `trends` say together."""
    choices: dict[str, Choice] = {}
    """The cheapest good cell of each matrix that has prices."""
    rows: tuple[dict[str, JsonValue], ...] = ()
    """One row for each leg, or for each arm and concurrency of a throughput leg."""


def _histories(runs: Iterable[RunStatus]) -> dict[str, list[RunStatus]]:
    """Each leg's runs, oldest first. A leg whose nights take turns between suites has one history for each."""
    by_leg: dict[str, list[RunStatus]] = {}
    for run in sorted(runs, key=lambda run: (run.leg, run.started, run.folder or "")):
        by_leg.setdefault(run.leg, []).append(run)
    histories: dict[str, list[RunStatus]] = {}
    for leg, its_runs in by_leg.items():
        suites = list(dict.fromkeys(run.suite for run in its_runs if run.suite and not run.marks))
        for run in its_runs:
            # A run that left no manifest, or is no night, goes with the leg's first suite.
            has_its_own = run.suite in suites[1:] or RECORDED in run.marks
            histories.setdefault(f"{leg} ({run.suite})" if has_its_own else leg, []).append(run)
    return histories


def standing(history: Sequence[RunStatus]) -> RunStatus:
    """The run that stands for a leg. A smoke, scripted or partial run never takes the place of a night."""
    return next((run for run in reversed(history) if not run.marks), history[-1])


def collect(runs: Iterable[RunStatus]) -> Collection:
    histories = _histories(runs)
    by_runner: dict[str, list[bool]] = {}
    for run in (run for history in histories.values() for run in history):
        runner = ON_A_CPU if run.on_cpu else run.runner or "(none)"
        by_runner.setdefault(runner, []).append(run.verdict not in (None, "incomplete"))
    newest = list(map(standing, histories.values()))
    trends = {leg: tuple(history) for leg, history in histories.items() if len(history) > 1}
    groups: dict[tuple[str, str, str], Group] = {}
    for run in newest:
        if failure := run.failure:
            key = (run.status, failure.phase, failure.cause)
            first = groups.get(key) or Group(**failure.model_dump(exclude={"arm"}), status=run.status, legs=())
            groups[key] = first.model_copy(update={"legs": (*first.legs, run.leg)})
    return Collection(
        legs=tuple(newest),
        failures=tuple(sorted(groups.values(), key=lambda group: -len(group.legs))),
        runners={
            name: Rate(runs=len(ran), succeeded=sum(ran), rate=sum(ran) / len(ran)) for name, ran in by_runner.items()
        },
        trends=trends,
        pools={leg: pool for leg, history in trends.items() if (pool := pool_of(history, standing(history)))},
        choices=choices_among(newest),
        rows=tuple(row for run in newest for row in rows_of(run)),
    )
