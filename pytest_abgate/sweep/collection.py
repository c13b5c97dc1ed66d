"""Many runs as one value: their table, what a leg's nights say together, and which cell of a matrix to ship."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pydantic import JsonValue

from pytest_abgate.errors import InputError
from pytest_abgate.plan.changes import MAY_CHANGE, changed_settings, changed_versions
from pytest_abgate.records import FORMAT, Manifest, Record
from pytest_abgate.report.tables import accuracy_change, dollars, saving
from pytest_abgate.stats.scores import Figure, Night, pooled, shows_a_drop
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.sweep.status import RECORDED, RunStatus, rows_of
from pytest_abgate.verdict.run_records import RunRecords
from pytest_abgate.verdict.scores import RED, points

POOLED_NIGHTS = 6
_NAME_A_BUILD = ("gateway_command", "venv", "checkout", "run")
_ONLY_JUDGE = ("cases", "known_faults", "tolerance")

ON_A_CPU = "(CPU)"


class Pool(Record):
    """The last nights that have the same model, tasks and settings, taken together. It decides nothing."""

    nights: tuple[str, ...]
    """When each of them started."""
    builds: tuple[str, ...]
    """The builds of the candidate that they span."""
    tasks: int
    change: Figure
    p: float
    shows_a_drop: bool


def build_name(manifest: Manifest, role: str) -> str:
    """An arm's programs, with the versions and builds that are known."""
    arm = manifest.baseline if role == "baseline" else manifest.candidate
    programs = [each for each in reversed(arm.programs if arm else ()) if each.version or each.build]
    named = [" ".join(filter(None, (each.version, each.build and f"({each.build[:7]})"))) for each in programs]
    return ", ".join(dict.fromkeys(named)) or "unknown"


def _pool_of(history: Sequence[RunStatus], newest: RunStatus) -> Pool | None:
    """Pool the last nights that are like the newest, or return None if there are not two."""
    like = newest.manifest
    if like is None or like.rules.cases or like.rules.speed or like.rules.logprobs or len(like.players) < 2:
        return None
    alike = [run for run in history if run.finished and run.marks == newest.marks and _is_like(run.manifest, like)]
    rewards = {run.folders: night for run in alike[-POOLED_NIGHTS:] if (night := _rewards(run))}
    runs = [run for run in alike if run.folders in rewards]
    # A baseline that was played once would count as independent trials on each night.
    if len(runs) < 2 or _reuses_a_baseline(runs):
        return None
    comparison = pooled(rewards.values(), pools_domains=like.rules.pools_domains)
    return Pool(
        nights=tuple(run.started for run in runs),
        builds=tuple(dict.fromkeys(build_name(run.manifest, "candidate") for run in runs if run.manifest)),
        tasks=comparison.overall.tasks,
        change=comparison.overall.pass1,
        p=comparison.p,
        shows_a_drop=shows_a_drop(comparison, like.rules.tolerance),
    )


def _reuses_a_baseline(runs: Sequence[RunStatus]) -> bool:
    return any(run.manifest and run.manifest.arm("baseline").kind == "recorded" for run in runs)


def _is_like(one: Manifest | None, other: Manifest) -> bool:
    if one is None or (one.harness, one.tasks, set(one.whole)) != (other.harness, other.tasks, set(other.whole)):
        return False
    return not changed_settings(one.settings, other.settings, (*MAY_CHANGE, *_NAME_A_BUILD, *_ONLY_JUDGE))


def _rewards(run: RunStatus) -> Night:
    """Read a night's rewards. A folder that holds only its reports has none."""
    try:
        parts = [RunRecords.load(RunFolder(path)) for path in run.folders]
    except InputError:
        return {}
    return {task: each for part in parts for task, keys in part.trials().items() if (each := part.rewards(keys))}


def arrivals(nights: Sequence[RunStatus]) -> Iterator[tuple[RunStatus, list[str], list[str]]]:
    """Yield each night that brought defects, with those defects and with what changed since the night before."""
    finished = [run for run in nights if run.finished]
    seen = set(_defects(finished[0])) if finished else set()
    for before, run in itertools.pairwise(finished):
        if new := [defect for defect in _defects(run) if defect not in seen]:
            yield run, new, _changes(before.manifest, run.manifest)
        seen.update(new)


def _defects(run: RunStatus) -> list[str]:
    """The candidate's proven defects, or where there is no proof, the faults that explain a regression."""
    if run.summary is None:
        return []
    proven = [each for each in run.summary.defects or () if each.status != "mended"]
    names = [f"{each.fault}: {each.kind}" if each.kind else each.fault for each in proven]
    if run.summary.logprobs:
        names += [f"{name} differs" for name, each in run.summary.logprobs.domains.items() if each.state == "over"]
    if run.verdict == "regression":
        faults = run.summary.fault_meanings.keys() - {each.fault for each in proven}
        names += [name for name in run.summary.verdict.cause_names if name in faults]
    return list(dict.fromkeys(names))


def _changes(before: Manifest | None, after: Manifest | None) -> list[str]:
    if before is None or after is None:
        return []
    roles = [role for role in after.roles if role in before.roles]
    changes = [change for role in roles for change in changed_versions(role, before.arm(role), after.arm(role))]
    if before.harness != after.harness:
        changes.append(f"the harness was {before.harness} and is now {after.harness}")
    return changes + changed_settings(before.settings, after.settings, [key for key in MAY_CHANGE if key != "labels"])


class Choice(Record):
    """The answer for one matrix."""

    cell: str | None
    """The chosen cell, or None if every cell drops by more than the tolerance."""
    larger_drop_is_ruled_out: bool | None
    sentence: str


class Priced(NamedTuple):
    """A cell that has a verdict, with both arms' cost and accuracy."""

    run: RunStatus
    baseline_cost: float
    cost: float
    change: Figure
    tolerance: float

    @property
    def is_within_tolerance(self) -> bool:
        return -(self.change.delta or 0) <= self.tolerance


def priced_cells(runs: Sequence[RunStatus]) -> dict[str, list[Priced]]:
    """The priced cells of each matrix, the cheapest first."""
    found: dict[str, list[Priced]] = {}
    for run in runs:
        baseline, candidate = run.cost.get("baseline"), run.cost.get("candidate")
        is_scored = run.finished and run.change is not None and run.change.delta is not None
        if run.cell and run.summary and run.change and is_scored and baseline is not None and candidate is not None:
            cell = Priced(run, baseline, candidate, run.change, run.summary.tolerance)
            found.setdefault(run.cell.matrix, []).append(cell)
    return {matrix: sorted(cells, key=lambda cell: cell.cost) for matrix, cells in found.items()}


def _choices_among(runs: Sequence[RunStatus]) -> dict[str, Choice]:
    return {matrix: _choose(cells) for matrix, cells in priced_cells(runs).items()}


def _choose(cells: Sequence[Priced]) -> Choice:
    matrix = cells[0].run.cell
    absent = [name for name in (matrix.cells if matrix else ()) if name not in {cell.run.leg for cell in cells}]
    left_out = f" These cells have no verdict or no cost, and are left out: {', '.join(absent)}." if absent else ""
    if len({tuple(cell.run.manifest.pairs) if cell.run.manifest else () for cell in cells}) > 1:
        sentence = "The cells played different tasks, so their costs do not compare."
        return Choice(cell=None, larger_drop_is_ruled_out=None, sentence=sentence + left_out)
    best = next((cell for cell in cells if cell.is_within_tolerance), None)
    if best is None:
        sentence = f"Every cell drops by more than {points(cells[0].tolerance)} points, so keep the baseline."
        return Choice(cell=None, larger_drop_is_ruled_out=None, sentence=sentence + left_out)
    is_ruled_out = best.change.low is not None and -best.change.low <= best.tolerance
    sentence = (
        f"{best.run.leg} is the cheapest cell whose drop is within {points(best.tolerance)} points. It "
        f"{saving(best.baseline_cost, best.cost)} ({dollars(best.cost)} against {dollars(best.baseline_cost)}), and "
        f"{accuracy_change(best.change)}, so a larger drop is {'ruled out' if is_ruled_out else 'not ruled out'}."
    )
    if best.run.verdict in RED:
        sentence += f" But its verdict is {best.run.verdict}: {best.run.reasons[0]}."
    return Choice(cell=best.run.leg, larger_drop_is_ruled_out=is_ruled_out, sentence=sentence + left_out)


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
    """The runs of each leg and suite, oldest first. The suite of a leg's first night goes by the leg's name."""
    by_leg: dict[str, list[RunStatus]] = {}
    for run in sorted(runs, key=lambda run: (run.leg, run.started, run.folder or "")):
        by_leg.setdefault(run.leg, []).append(run)
    histories: dict[str, list[RunStatus]] = {}
    for leg, its_runs in by_leg.items():
        own = sorted(
            (run for run in its_runs if run.suite), key=lambda run: (bool(run.marks), run.suite == "conformance")
        )
        usual = own[0].suite if own else None
        for run in its_runs:
            # A run that left no manifest goes with the nights.
            has_its_own = run.suite not in (None, usual) or RECORDED in run.marks
            histories.setdefault(f"{leg} ({run.suite})" if has_its_own else leg, []).append(run)
    return histories


def standing(history: Sequence[RunStatus]) -> RunStatus:
    """The run that stands for a leg: its newest night, or else the newest of its fullest runs."""

    def fullness(run: RunStatus) -> tuple[bool, bool, float]:
        is_narrowed = bool({"smoke", "partial"} & {*run.marks})
        size = len(run.manifest.whole) if is_narrowed and run.manifest else math.inf
        # A run on real weights says more than any scripted one, unless it is only a smoke run.
        return not run.marks, not ({"scripted", "smoke"} & {*run.marks}), size

    return max(reversed(history), key=fullness)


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
        pools={leg: pool for leg, history in trends.items() if (pool := _pool_of(history, standing(history)))},
        choices=_choices_among(newest),
        rows=tuple(row for run in newest for row in rows_of(run)),
    )
