"""Many runs as one table, with their failures by cause, each runner's success rate, and trends."""

from collections.abc import Iterable

from pytest_abgate.records import FORMAT, Record
from pytest_abgate.sweep.status import RunStatus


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
    """The newest run of each leg."""
    failures: tuple[Group, ...]
    runners: dict[str, Rate]
    """Each runner's success rate, over all runs and not only the newest."""
    trends: dict[str, tuple[RunStatus, ...]]
    """The runs of each leg that has several, oldest first."""


def collect(runs: Iterable[RunStatus]) -> Collection:
    by_leg: dict[str, list[RunStatus]] = {}
    by_runner: dict[str, list[bool]] = {}
    for run in sorted(runs, key=lambda run: (run.leg, run.started, run.folder or "")):
        by_leg.setdefault(run.leg, []).append(run)
        by_runner.setdefault(run.runner or "(none)", []).append(run.verdict not in (None, "incomplete"))
    newest = [nights[-1] for nights in by_leg.values()]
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
        trends={leg: tuple(nights) for leg, nights in by_leg.items() if len(nights) > 1},
    )
