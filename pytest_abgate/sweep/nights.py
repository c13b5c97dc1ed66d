"""What a leg's nights say together: their pooled scores, and the night on which each defect first came."""

import itertools
from collections.abc import Iterator, Sequence

from pytest_abgate.errors import InputError
from pytest_abgate.records import Manifest, Record
from pytest_abgate.resolve.changes import MAY_CHANGE, changed_settings, changed_versions
from pytest_abgate.results.records import RunRecords
from pytest_abgate.stats.figures import Figure
from pytest_abgate.stats.pooling import Night, pooled, shows_a_drop
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.sweep.status import RunStatus

POOLED_NIGHTS = 6
_NAME_A_BUILD = ("gateway_command", "venv", "checkout", "run")
_ONLY_JUDGE = ("cases", "known_faults", "tolerance")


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


def pool_of(history: Sequence[RunStatus], newest: RunStatus) -> Pool | None:
    """Pool the last nights that are like the newest, or return None if there are not two."""
    like = newest.manifest
    if like is None or like.rules.cases or like.rules.speed or len(like.players) < 2:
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
