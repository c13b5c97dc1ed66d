"""Builds a run's manifest, with the notices that its reports carry."""

import importlib.metadata
import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pytest_abgate.records import ROLES, SIMULATORS, Manifest, PairKey, Role, Rules, Shard, now
from pytest_abgate.records.manifest import DEFAULT_LATENCY_TOLERANCE
from pytest_abgate.resolve import launches
from pytest_abgate.resolve.cross_check import cross_check_rules, known_entries
from pytest_abgate.resolve.earlier_baseline import EarlierBaseline
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.tokens import prompts_may_differ
from pytest_abgate.suites import sample

SCRIPTED_NOTICE = "This run used the scripted model: no real model was scored."
_PARTY_NAMES = {str(party): name for party, name in SIMULATORS.items()}


def settings_of(resolved: ResolvedLeg) -> dict[str, Any]:
    """Return the leg's keys as the manifest records them, with secrets masked."""
    settings: dict[str, Any] = resolved.secrets.masked(json.loads(resolved.leg.model_dump_json()))
    return settings | {"scripted": resolved.scripting.arms}


def describe_run(
    resolved: ResolvedLeg,
    pairs: Sequence[PairKey],
    *,
    judged: bool,
    shard: Shard | None = None,
    episode_timeout: float | None = None,
) -> Manifest:
    """Build the manifest of a run of these pairs. `judged` says whether the run is to get a verdict."""
    leg, catalog, paired = resolved.leg, resolved.tasks.catalog, len(resolved.players) == len(ROLES)
    domains = dict.fromkeys(key.domain for key in (shard.whole if shard else pairs))
    arms = {role: launches.describe(resolved, role) for role in resolved.roles}
    scripted, earlier = scripted_parties(resolved), EarlierBaseline.of(resolved)
    if earlier:
        arms["baseline"] = earlier.arm(resolved)
    manifest = Manifest(
        leg=leg.name,
        settings=settings_of(resolved),
        rules=Rules(
            trials=leg.trials,
            tolerance=leg.tolerance,
            max_unscored=leg.max_unscored,
            known_faults=leg.known_faults,
            known=known_entries(resolved),
            latency_tolerance=getattr(leg, "latency_tolerance", DEFAULT_LATENCY_TOLERANCE),
            added_faults=resolved.faults.for_the_record(),
            stop_early=leg.stop_early and paired and not shard,
            replay_turns=leg.replay_turns if judged and paired and not earlier and catalog.tapped else 0,
            episode_timeout=episode_timeout,
            all_zero_from=resolved.suite.all_zero_from,
            pools_domains=resolved.suite.pools_domains,
            cases=catalog.cases and catalog.cases.model_copy(update={"prompts_may_differ": prompts_may_differ(leg)}),
            strict=leg.is_strict and bool(catalog.cases or not resolved.players),
            speed=catalog.rewards_are_speeds,
            floors=leg.floors if "candidate" in resolved.players else {},
            tapped=catalog.tapped,
            prices={model: (price.input, price.output) for model, price in leg.prices.items()},
            idle=resolved.tokens.idle,
            recorded=resolved.tokens.recorded if catalog.tapped else (),
            cross_check=cross_check_rules(resolved, pairs, judged=judged),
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
        cell=resolved.cell,
        partial=len(shard.whole if shard else pairs) < len(resolved.tasks.pairs) or resolved.request.narrows_the_tasks,
        scripted=all(role in scripted for role in resolved.roles),
        scripted_parties=scripted,
        notices=(*notices(resolved, domains if judged else ()), *_limit_notice(episode_timeout)),
        rerun=resolved.secrets.redact(resolved.request.rerun_template()),
    )
    if earlier:
        with resolved.request.placing_errors():
            earlier.require_fit(manifest, resolved)
    return manifest


def scripted_parties(resolved: ResolvedLeg) -> tuple[str, ...]:
    """The arms, by role, and the simulators that the scripted model plays in this run."""
    if recording := resolved.suite.recording(resolved.leg):
        return recording.manifest.scripted_parties or ()
    # An arm that plays no episodes reads the baseline's tokens.
    writers = {role: resolved.plans[role if role in resolved.players else "baseline"] for role in resolved.roles}
    arms = [role for role, plan in writers.items() if plan.backend == "scripted"]
    earlier = EarlierBaseline.of(resolved)
    if earlier and (earlier.manifest.scripted or "baseline" in (earlier.manifest.scripted_parties or ())):
        arms.insert(0, "baseline")
    called = resolved.tasks.parties
    simulators = [party for party in SIMULATORS if party in called and resolved.scripting.simulators[party] is None]
    return (*arms, *simulators)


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


def notices(resolved: ResolvedLeg, domains: Collection[str]) -> Iterator[str]:
    """Yield the notices that every report of this run has to show."""
    if notice := scripted_notice(scripted_parties(resolved), resolved.roles):
        yield notice
    elif resolved.tasks.catalog.warning:
        yield f"Warning: {resolved.tasks.catalog.warning}"
    dropped = dict.fromkeys(flag for role in resolved.players for flag in launches.preview(resolved, role).dropped)
    if dropped:
        yield f"Dropped, since they need a GPU or weights: {', '.join(dropped)}."
    for role, arm in resolved.leg.arms.items():
        if (
            resolved.scripting.everything
            and role in resolved.live_players
            and resolved.plans[role].backend != "scripted"
        ):
            yield f"The {role} is a {arm.kind} arm, so its model is left as it is."
    stand_ins = [plan.stand_in for plan in resolved.plans.values()]
    yield from dict.fromkeys(each.notice for each in stand_ins if each and each.notice)
    baseline = resolved.leg.baseline
    if baseline and baseline.exclusive and baseline.exclusive == resolved.leg.candidate.exclusive:
        yield "Both arms use one proxy, whose stats cover all its clients, so they take turns."
    if earlier := EarlierBaseline.of(resolved):
        yield earlier.notice
    yield from resolved.tokens.notices
    if resolved.leg.floors and "candidate" not in resolved.players:
        yield "min_score is not applied, since the candidate has no scores."
    yield from resolved.tasks.catalog.notices
    yield from left_out_families(resolved, domains)


def _limit_notice(episode_timeout: float | None) -> Iterator[str]:
    if episode_timeout:
        yield f"An episode scores 0 if its arm takes more than {episode_timeout:g} s over it (--timeout)."


def left_out_families(resolved: ResolvedLeg, domains: Collection[str]) -> Iterator[str]:
    """Yield a notice for each domain in which the leg's cap leaves whole families of tasks out."""
    for domain in domains:
        kept = [task for task in resolved.tasks.by_key.values() if task.domain == domain]
        if notice := sample.left_out(domain, resolved.tasks.catalog.tasks[domain], kept, resolved.leg.sample):
            yield notice
