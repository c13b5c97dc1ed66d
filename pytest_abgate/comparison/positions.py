"""Lines up two sides whose task ids are only places in a file."""

import dataclasses
from collections.abc import Mapping

from pytest_abgate.errors import InputError
from pytest_abgate.records import PairKey
from pytest_abgate.suites.saved import Saved, SavedEpisode

TaskKey = tuple[str, str]
_MISMATCHED = SavedEpisode(None, "it is mismatched: the two sides were not asked the same")


def line_up(baseline: Saved, candidate: Saved) -> list[Saved]:
    """Return both sides with the same tasks. A task that one side lacks, or that differs there, is unscored."""
    domains = [{domain for domain, _ in side.tasks} for side in (baseline, candidate)]
    if domains[0] != domains[1] and len(domains[0]) == len(domains[1]) == 1:
        # A file of rollouts does not name its domain, so it takes that of a run of ours.
        (domain,) = domains[1] if baseline.by_position else domains[0]
        baseline, candidate = (
            _renamed(side, {key: (domain, key[1]) for key in side.tasks}) for side in (baseline, candidate)
        )
    if not baseline.tasks.keys() & candidate.tasks.keys():
        # No id is on both sides, so tasks are matched by the first part of their fingerprints.
        by_content = {(key[0], asked.split()[0]): key for key, asked in baseline.tasks.items() if asked}
        names = {}
        for key, asked in candidate.tasks.items():
            content = (asked or "-").split()[0]
            names[key] = by_content.get((key[0], content), key)
        candidate = _renamed(candidate, names)
    common = baseline.tasks.keys() & candidate.tasks.keys()
    changed = {key for key in common if _differ(baseline.tasks[key], candidate.tasks[key])}
    if changed == common:
        raise InputError(
            "the two sides have different tasks: none asks the same on both. Compare runs of the same data."
        )
    tasks = dict.fromkeys([*baseline.tasks, *candidate.tasks])
    scored = (key for key, each in candidate.episodes.items() if each.reward is not None)
    episodes = {**candidate.episodes, **{key: _MISMATCHED for key in scored if key.task_key in changed}}
    return [dataclasses.replace(baseline, tasks=tasks), dataclasses.replace(candidate, tasks=tasks, episodes=episodes)]


def _differ(first: str | None, second: str | None) -> bool:
    """Whether two fingerprints differ in a part that both know. A part that is not known is written "-"."""
    parts = zip((first or "").split(), (second or "").split(), strict=False)
    return any(len({ours, theirs} - {"-"}) > 1 for ours, theirs in parts)


def _renamed(side: Saved, names: Mapping[TaskKey, TaskKey]) -> Saved:
    return dataclasses.replace(
        side,
        tasks={names[key]: asked for key, asked in side.tasks.items()},
        episodes={PairKey(*names[key.task_key], key.trial): each for key, each in side.episodes.items()},
    )
