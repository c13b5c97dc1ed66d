"""Describes a run, and says how it differs from the one that a folder holds."""

import importlib.metadata
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from pytest_abgate.arms.scripting import stand_in
from pytest_abgate.records import ArmRecord, Manifest, PairKey, Role, Rules, Shard, now
from pytest_abgate.run import launches
from pytest_abgate.run.setup import Setup
from pytest_abgate.run.simulators import NAMES
from pytest_abgate.suites import sample

SCRIPTED_NOTICE = "This run used the scripted model: no real model was scored."
_MAY_CHANGE = (
    *("gpus", "runner", "checks", "startup_timeout", "domain_timeout"),
    *("lock_timeout", "host_lock", "clear_gpus", "prices", "min_score", "slurm"),
)
"""The keys that cannot alter a score. A night that ran out of time or GPUs is resumed with other values for them."""
_FREE_FORM = ("sampling.", "routes.", "gym_config.", "data.", "script.models.", "hashes.")
_ADDED_KEYS = {"device": "gpu", "chat_template": None}
"""The arm keys that an earlier release did not record, each with what its runs did."""
_PARTY_NAMES = {str(party): name for party, name in NAMES.items()}


def settings_of(setup: Setup) -> dict[str, Any]:
    settings: dict[str, Any] = json.loads(setup.secrets.redact(setup.leg.model_dump_json()))
    return settings | {"scripted": setup.scripted}


def describe_run(setup: Setup, pairs: Sequence[PairKey], *, judged: bool, shard: Shard | None = None) -> Manifest:
    leg, catalog, paired = setup.leg, setup.catalog, setup.leg.baseline is not None
    domains = dict.fromkeys(key.domain for key in (shard.whole if shard else pairs))
    arms = {role: launches.describe(setup, role) for role in setup.roles}
    scripted = scripted_parties(setup)
    return Manifest(
        leg=leg.name,
        settings=settings_of(setup),
        rules=Rules(
            trials=leg.trials,
            tolerance=leg.tolerance,
            max_unscored=leg.max_unscored,
            known_faults=leg.known_faults,
            stop_early=leg.stop_early and paired and not shard,
            replay_turns=leg.replay_turns if judged and paired and catalog.tapped else 0,
            all_zero_from=setup.suite.all_zero_from,
            cases=catalog.cases if paired else None,
            speed=setup.suite.measures_speed,
            floors=leg.floors,
            tapped=catalog.tapped,
            prices={model: (price.input, price.output) for model, price in leg.prices.items()},
        ),
        started=now(),
        abgate=importlib.metadata.version("pytest-abgate"),
        harness=catalog.harness,
        tasks={domain: catalog.fingerprints[domain] for domain in domains},
        baseline=arms.get("baseline"),
        candidate=arms["candidate"],
        pairs=tuple(pairs),
        judged=judged,
        shard=shard,
        scripted=all(role in scripted for role in setup.roles),
        scripted_parties=scripted,
        notices=tuple(notices(setup, domains if judged else ())),
        rerun=setup.secrets.redact(setup.choice.rerun_template()),
    )


def scripted_parties(setup: Setup) -> tuple[str, ...]:
    """The arms, by role, and the simulators that the scripted model plays in this run."""
    arms = [role for role in setup.roles if launches.is_scripted(setup, role)]
    called = {party for task in setup.tasks.values() for party in task.parties}
    return (*arms, *(party for party in NAMES if party in called and setup.simulator(party) is None))


def scripted_notice(parties: Collection[str], roles: Collection[Role]) -> str | None:
    """Say which parties were scripted. Only where every arm was is it true that no real model was scored."""
    if all(role in parties for role in roles):
        return SCRIPTED_NOTICE
    if not parties:
        return None
    names = " and ".join(f"the {_PARTY_NAMES.get(party, party)}" for party in parties)
    if any(role in parties for role in roles):
        return f"The scripted model played {names}, so this run does not compare two real models."
    return f"The scripted model played {names}. The agent was not scripted, but its scores are not the benchmark's."


def notices(setup: Setup, domains: Collection[str]) -> Iterator[str]:
    """What every report of this run has to say."""
    if notice := scripted_notice(scripted_parties(setup), setup.roles):
        yield notice
    elif setup.catalog.warning:
        yield f"Warning: {setup.catalog.warning}"
    dropped = dict.fromkeys(flag for role in setup.roles for flag in launches.preview(setup, role).dropped)
    if dropped:
        yield f"Dropped, since they need a GPU or weights: {', '.join(dropped)}."
    for role, arm in setup.leg.arms.items():
        if setup.wholly_scripted and not launches.is_scripted(setup, role):
            yield f"The {role} is a {arm.kind} arm, so its model is left as it is."
    stand_ins = [stand_in(setup.leg.arm(role)) for role in setup.roles if launches.is_stood_in_for(setup, role)]
    yield from dict.fromkeys(each.notice for each in stand_ins if each.notice)
    if (
        setup.leg.baseline
        and setup.leg.baseline.exclusive
        and setup.leg.baseline.exclusive == setup.leg.candidate.exclusive
    ):
        yield "Both arms use one proxy, whose stats cover all its clients, so they take turns."
    yield from setup.catalog.notices
    yield from left_out_families(setup, domains)


def left_out_families(setup: Setup, domains: Collection[str]) -> Iterator[str]:
    for domain in domains:
        kept = [task for task in setup.tasks.values() if task.domain == domain]
        if notice := sample.left_out(domain, setup.catalog.tasks[domain], kept, setup.leg.sample):
            yield notice


def changed_settings(old: Mapping[str, Any], new: Mapping[str, Any], ignored: Collection[str] = ()) -> list[str]:
    """A key that only one release has is no change, so only the tables that users fill are compared whole."""

    def walk(before: Mapping[str, Any], after: Mapping[str, Any], place: str) -> Iterator[str]:
        free_form = place.endswith("env.") or any(table in place for table in _FREE_FORM)
        for key in {**before, **after}:
            was_known = key in before or key in _ADDED_KEYS
            if not free_form and (key in ignored or not was_known or key not in after):
                continue
            was, now = before.get(key, _ADDED_KEYS.get(key)), after.get(key)
            if isinstance(was, dict) and isinstance(now, dict):
                yield from walk(was, now, f"{place}{key}.")
            elif was != now:
                yield f"{place}{key} was {json.dumps(was)} and is now {json.dumps(now)}"

    return list(walk(old, new, ""))


def changed_leg(old: Manifest, setup: Setup) -> list[str]:
    """In the keys that can alter a score."""
    return changed_settings(old.settings, settings_of(setup), _MAY_CHANGE)


def changed_versions(role: Role, old: ArmRecord, new: ArmRecord) -> Iterator[str]:
    versions = {program.name: program.version for program in new.programs}
    for program in old.programs:
        version = versions.get(program.name)
        if program.version and version and version != program.version:
            yield f"the {role}'s {program.name} was version {program.version} and is now {version}"
    if old.hashes.get("chat_template") != new.hashes.get("chat_template"):
        yield f"the text of the {role}'s chat_template has changed"


def differences(old: Manifest, new: Manifest) -> list[str]:
    """Why `new` cannot finish `old`."""
    found = changed_settings(old.settings, new.settings, _MAY_CHANGE)
    if old.harness != new.harness:
        found.append(f"the harness was {old.harness} and is now {new.harness}")
    found += [f"the {name} tasks have changed" for name, was in old.tasks.items() if new.tasks.get(name, was) != was]
    for role in {*old.roles} & {*new.roles}:
        found += changed_versions(role, old.arm(role), new.arm(role))
    if not found and set(old.pairs) != set(new.pairs):
        found.append(f"it has {len(old.pairs)} pairs, of which this selection has {len({*old.pairs} & {*new.pairs})}")
    return found
