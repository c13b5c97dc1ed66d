"""Says how a leg differs from the run that a folder holds, which decides whether that run can be finished."""

import fnmatch
import glob
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.manifest import settings_of
from pytest_abgate.records import SIMULATORS, ArmRecord, Manifest, Role
from pytest_abgate.store.secrets import MASK

_HOST_KEYS = ("gpus", "runner", "host_lock", "clear_gpus", "slurm")
_TIMEOUT_KEYS = ("startup_timeout", "domain_timeout", "lock_timeout", "cross_check_timeout")
_JUDGING_KEYS = ("checks", "prices", "min_score", "latency_tolerance", "max_kl")
MAY_CHANGE = (*_HOST_KEYS, *_TIMEOUT_KEYS, *_JUDGING_KEYS, "max_cost", "labels", "share_baseline")
"""The keys that cannot alter a score. A night that ran out of time or GPUs is resumed with other values for them."""
_FREE_FORM = ("sampling.", "routes.", "gym_config.", "data.", "script.models.", "hashes.")
"""The tables whose keys users choose."""
_ADDED_KEYS = {"device": "gpu", "chat_template": None}
"""The arm keys that an earlier release did not record, each with what its runs did."""


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any], ignored: Collection[str] = ()) -> list[str]:
    """Describe each setting that differs, other than the `ignored` keys.

    A key that only one release has is no change. Only in the tables that users fill does an added or removed key count.
    """

    def walk(before: Mapping[str, Any], after: Mapping[str, Any], place: str) -> Iterator[str]:
        free_form = place.endswith("env.") or any(table in place for table in _FREE_FORM)
        for key in {**before, **after}:
            was_known = key in before or key in _ADDED_KEYS
            if not free_form and (key in ignored or not was_known or key not in after):
                continue
            was, now = before.get(key, _ADDED_KEYS.get(key)), after.get(key)
            if isinstance(was, dict) and isinstance(now, dict):
                yield from walk(was, now, f"{place}{key}.")
            elif was != now and not _same_but_for_masks(was, now):
                yield f"{place}{key} was {json.dumps(was)} and is now {json.dumps(now)}"

    return list(walk(old, new, ""))


def _same_but_for_masks(first: Any, second: Any) -> bool:
    """Whether two values differ only where one is masked. What is masked depends on the day's environment."""
    texts = (json.dumps(first), json.dumps(second))
    for masked, plain in (texts, texts[::-1]):
        if MASK in masked and fnmatch.fnmatchcase(plain, "*".join(map(glob.escape, masked.split(MASK)))):
            return True
    return False


def idle_keys(old: Manifest, plan: LegPlan) -> list[str]:
    """The keys that cannot alter a saved run's pairs: a simulator that no task calls, and how tasks were picked."""
    uncalled = [str(party) for party in SIMULATORS if party not in plan.tasks.parties]
    return [*uncalled, "sample"] if set(old.pairs) <= set(plan.tasks.pairs) else uncalled


def changed_leg(old: Manifest, plan: LegPlan) -> list[str]:
    """Describe how the leg differs from a saved run, in the keys that can alter a score."""
    return changed_settings(old.settings, settings_of(plan), (*MAY_CHANGE, *idle_keys(old, plan)))


def changed_versions(role: Role, old: ArmRecord, new: ArmRecord) -> Iterator[str]:
    """Describe each change in an arm's programs, or in its chat template. What is unknown has not changed."""
    programs = {program.name: program for program in new.programs}
    for was in old.programs:
        now = programs.get(was.name, was)
        if was.version and now.version and was.version != now.version:
            yield f"the {role}'s {was.name} was version {was.version} and is now {now.version}"
        elif was.build and now.build and was.build != now.build:
            yield f"the {role}'s {was.name} has been rebuilt: it was build {was.build} and is now {now.build}"
    if old.commit and new.commit and old.commit != new.commit:
        yield f"the {role}'s model was commit {old.commit[:12]} and is now {new.commit[:12]}"
    if old.hashes.get("chat_template") != new.hashes.get("chat_template"):
        yield f"the text of the {role}'s chat_template has changed"


def differences(old: Manifest, new: Manifest, ignored: Collection[str] = ()) -> list[str]:
    """List the reasons why the run `new` cannot finish the run `old`."""
    found = changed_settings(old.settings, new.settings, (*MAY_CHANGE, *ignored))
    limits = [f"{each.rules.episode_timeout:g}" if each.rules.episode_timeout else "not given" for each in (old, new)]
    if limits[0] != limits[1]:
        found.append(f"--timeout was {limits[0]} and is now {limits[1]}")
    if old.harness != new.harness:
        found.append(f"the harness was {old.harness} and is now {new.harness}")
    found += [f"the {name} tasks have changed" for name, was in old.tasks.items() if new.tasks.get(name, was) != was]
    for role in {*old.roles} & {*new.roles}:
        found += changed_versions(role, old.arm(role), new.arm(role))
    if not found and set(old.pairs) != set(new.pairs):
        found.append(f"it has {len(old.pairs)} pairs, of which this selection has {len({*old.pairs} & {*new.pairs})}")
    return found
