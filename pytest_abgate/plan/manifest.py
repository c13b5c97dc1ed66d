"""Writes a leg's plan down as a run's manifest: its rules, those of its cross-check, and its notices."""

import contextlib
import importlib.metadata
import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_abgate.errors import InputError, counted
from pytest_abgate.models.family_choice import family_for
from pytest_abgate.plan import launches
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.tokens import prompts_may_differ
from pytest_abgate.records import (
    ROLES,
    SIMULATORS,
    ArmRecord,
    CrossCheckRules,
    KnownDifference,
    LogprobRules,
    Manifest,
    PairKey,
    Role,
    Rules,
    Shard,
    now,
    when,
)
from pytest_abgate.records.manifest import DEFAULT_LATENCY_TOLERANCE
from pytest_abgate.stacks.engines import packages_beside_an_engine
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.suites import sample
from pytest_abgate.suites.conformance.case import known_for, read_cases

SCRIPTED_NOTICE = "This run used the scripted model: no real model was scored."
_PARTY_NAMES = {str(party): name for party, name in SIMULATORS.items()}

_NOT_OF_THE_ENGINE = {
    *("name", "kind", "gpus", "startup_timeout", "api_key_env"),
    *("tool_parser", "reasoning_parser", "chat_template", "gateway_args", "gateway_command", "scripted_worker"),
    # What these lead to is compared: the program and the weights.
    *("engine", "venv", "model", "model_cache"),
}


def settings_of(plan: LegPlan) -> dict[str, Any]:
    """Return the leg's keys as the manifest records them, with secrets masked."""
    settings: dict[str, Any] = plan.secrets.masked(json.loads(plan.leg.model_dump_json()))
    return settings | {"scripted": plan.scripting.arms}


def describe_run(
    plan: LegPlan,
    pairs: Sequence[PairKey],
    *,
    judged: bool,
    shard: Shard | None = None,
    episode_timeout: float | None = None,
) -> Manifest:
    """Build the manifest of a run of these pairs. `judged` says whether the run is to get a verdict."""
    leg, catalog, paired = plan.leg, plan.tasks.catalog, len(plan.players) == len(ROLES)
    domains = dict.fromkeys(key.domain for key in (shard.whole if shard else pairs))
    arms = {role: launches.describe(plan, role) for role in plan.roles}
    scripted, earlier = scripted_parties(plan), EarlierBaseline.of(plan)
    recording = plan.suite.recording(leg)
    if earlier:
        arms["baseline"] = earlier.arm(plan)
    manifest = Manifest(
        leg=leg.name,
        settings=settings_of(plan),
        rules=Rules(
            trials=leg.trials,
            tolerance=leg.tolerance,
            max_unscored=leg.max_unscored,
            known_faults=leg.known_faults,
            known=known_entries(plan),
            latency_tolerance=getattr(leg, "latency_tolerance", DEFAULT_LATENCY_TOLERANCE),
            added_faults=plan.faults.for_the_record(),
            stop_early=leg.stop_early and paired and not shard,
            replay_turns=leg.replay_turns if judged and paired and not earlier and catalog.tapped else 0,
            episode_timeout=episode_timeout,
            all_zero_from=plan.suite.all_zero_from,
            pools_domains=plan.suite.pools_domains,
            cases=catalog.cases and catalog.cases.model_copy(update={"prompts_may_differ": prompts_may_differ(leg)}),
            strict=leg.is_strict and bool(catalog.cases or not plan.players),
            speed=catalog.rewards_are_speeds,
            floors=leg.floors if "candidate" in plan.players else {},
            tapped=catalog.tapped,
            prices={model: (price.input, price.output) for model, price in leg.prices.items()},
            idle=plan.tokens.idle,
            recorded=plan.tokens.recorded if catalog.tapped else (),
            cross_check=cross_check_rules(plan, pairs, judged=judged),
            logprobs=_logprob_rules(plan),
            requests=plan.suite.sends_requests or bool(recording and recording.manifest.rules.requests),
            unusable={key.node: catalog.unusable[key] for key in pairs if key in catalog.unusable},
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
        cell=plan.cell,
        partial=len(shard.whole if shard else pairs) < len(plan.tasks.pairs) or plan.request.narrows_the_tasks,
        scripted=all(role in scripted for role in plan.roles),
        scripted_parties=scripted,
        notices=(*notices(plan, domains if judged else ()), *_limit_notice(episode_timeout)),
        rerun=plan.secrets.redact(plan.request.rerun_template()),
        engine_check=_engine_check(plan),
    )
    if earlier:
        with plan.request.placing_errors():
            earlier.require_fit(manifest, plan)
    return manifest


def _logprob_rules(plan: LegPlan) -> LogprobRules | None:
    if (max_kl := plan.tasks.catalog.max_kl) is None:
        return None
    return LogprobRules(max_kl=max_kl, against_reference=plan.arms["baseline"].kind.is_reference)


def _engine_check(plan: LegPlan) -> str | None:
    """The command that holds the candidate's engine against the reference, if the run has real weights to check."""
    candidate = plan.as_players().arms["candidate"]
    if candidate.backend != "weights" or plan.suite.checks_engines or not plan.players:
        return None
    overrides = ["suite=logprobs", "baseline.kind=reference"]
    if candidate.arm.venv and not (plan.leg.baseline and plan.leg.baseline.venv):
        overrides.append(f"baseline.venv={candidate.arm.venv}")
    return plan.secrets.redact(plan.request.engine_check_command(*overrides))


def scripted_parties(plan: LegPlan) -> tuple[str, ...]:
    """The arms, by role, and the simulators that the scripted model plays in this run."""
    if recording := plan.suite.recording(plan.leg):
        return recording.manifest.scripted_parties or ()
    if not plan.players:
        return plan.roles
    # An arm that plays no episodes reads the baseline's tokens.
    writers = {role: plan.arms[role if role in plan.players else "baseline"] for role in plan.roles}
    arms = [role for role, arm_plan in writers.items() if arm_plan.backend == "scripted"]
    earlier = EarlierBaseline.of(plan)
    if earlier and (earlier.manifest.scripted or "baseline" in (earlier.manifest.scripted_parties or ())):
        arms.insert(0, "baseline")
    called = plan.tasks.parties
    simulators = [party for party in SIMULATORS if party in called and plan.scripting.simulators[party] is None]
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


def notices(plan: LegPlan, domains: Collection[str]) -> Iterator[str]:
    """Yield the notices that every report of this run has to show."""
    if notice := scripted_notice(scripted_parties(plan), plan.roles):
        yield notice
    elif plan.tasks.catalog.warning:
        yield f"Warning: {plan.tasks.catalog.warning}"
    dropped = dict.fromkeys(flag for role in plan.players for flag in launches.preview(plan, role).dropped)
    if dropped:
        yield f"Dropped, since they need a GPU or weights: {', '.join(dropped)}."
    for role, arm in plan.leg.arms.items():
        is_asked_for = plan.request.scripted or plan.leg.scripted
        if is_asked_for and role in plan.live_players and plan.arms[role].backend != "scripted":
            yield f"The {role} is a {arm.kind} arm, so its model is left as it is."
    stand_ins = [arm_plan.stand_in for arm_plan in plan.arms.values()]
    yield from dict.fromkeys(each.notice for each in stand_ins if each and each.notice)
    baseline = plan.leg.baseline
    if baseline and baseline.exclusive and baseline.exclusive == plan.leg.candidate.exclusive:
        yield "Both arms use one proxy, whose stats cover all its clients, so they take turns."
    if earlier := EarlierBaseline.of(plan):
        yield earlier.notice
    yield from plan.tokens.notices
    if plan.leg.floors and "candidate" not in plan.players:
        yield "min_score is not applied, since the candidate has no scores."
    yield from plan.tasks.catalog.notices
    yield from left_out_families(plan, domains)


def _limit_notice(episode_timeout: float | None) -> Iterator[str]:
    if episode_timeout:
        yield f"An episode scores 0 if its arm takes more than {episode_timeout:g} s over it (--timeout)."


def left_out_families(plan: LegPlan, domains: Collection[str]) -> Iterator[str]:
    """Yield a notice for each domain in which the leg's cap leaves whole families of tasks out."""
    for domain in domains:
        kept = [task for task in plan.tasks.by_key.values() if task.domain == domain]
        if notice := sample.left_out(domain, plan.tasks.catalog.tasks[domain], kept, plan.leg.sample):
            yield notice


def cross_check_rules(plan: LegPlan, pairs: Sequence[PairKey], *, judged: bool) -> CrossCheckRules | None:
    """Return the rules, or None if the run has no cross-check. A rerun skips it, unless it is all that tests an arm."""
    leg, tokens = plan.leg, plan.tokens
    if not (tokens.frontends and plan.tasks.catalog.tapped and (judged or tokens.idle or plan.suite.sends_requests)):
        return None
    as_recorded = tuple(role for role in ROLES if role not in tokens.frontends)
    rules = CrossCheckRules(
        as_recorded=as_recorded,
        streams=leg.cross_check_streams,
        strict=leg.is_strict and not plan.players,
        prompts_may_differ=prompts_may_differ(leg),
        is_one_stack=leg.arm("baseline").kind == leg.candidate.kind,
        without_an_engine=tuple(role for role in ROLES if _kind_of(plan, role) == "scripted"),
    )
    if recording := plan.suite.recording(leg):
        turns = sum(episode.agent.calls for key in pairs for episode in recording.episodes(key, as_recorded))
        missing = recording.missing_episodes(as_recorded)
        return rules.model_copy(
            update={"recording": str(recording.folder.path), "turns": turns, "missing_episodes": missing}
        )
    if not plan.players:
        return rules.model_copy(update={"turns": sum(key not in plan.tasks.catalog.unusable for key in pairs)})
    return rules.model_copy(update={"engines_differ": next(_engine_differences(plan.as_players()), None)})


def _kind_of(plan: LegPlan, role: Role) -> str:
    """The kind of the arm that gives this role's readings. For a `recorded` arm, that is the one which played."""
    recording = plan.suite.recording(plan.leg)
    if recording and plan.arms[role].kind.is_recorded:
        return recording.manifest.arm(role if role in recording.manifest.roles else "candidate").kind
    return plan.leg.arm(role).kind


def known_entries(plan: LegPlan) -> tuple[KnownDifference, ...]:
    """Read the entries of the leg's `cases` file that hold for its model."""
    leg, family = plan.leg, None
    with plan.request.placing_errors():
        file = read_cases(leg.cases)
    if any(each.families for each in file.known):
        with contextlib.suppress(InputError):
            family = family_for(leg.candidate).name
    return tuple(
        KnownDifference(patterns=each.patterns, fault=each.fault, kind=each.kind, trigger=each.trigger, rate=each.rate)
        for each in known_for(file, family)
    )


def _engine_differences(plan: LegPlan) -> Iterator[str]:
    """Say in what the arms may differ behind their frontends. Every key counts unless it is known not to."""
    baseline, candidate = (_engine_keys(plan, role) for role in ROLES)
    yield from (f"their {key} differs" for key in baseline | candidate if baseline.get(key) != candidate.get(key))
    if len({plan.arms[role].source() for role in ROLES}) > 1:
        yield "their weights differ"
    first, second = (_engine(plan, role) for role in ROLES)
    if first is None or second is None:
        yield "the version of an engine is unknown"
    elif first.name != second.name:
        yield f"their engines are {first.name} and {second.name}"
    elif first.build != second.build:
        yield f"their engines are different builds of {first.name}"
    elif packages := sorted(first.packages ^ second.packages):
        yield f"their engines' environments differ, as in {packages[0]}"


def _engine_keys(plan: LegPlan, role: Role) -> dict[str, object]:
    """The arm's keys that may reach its engine, without those that are at their defaults."""
    arm = plan.leg.arm(role)
    ignored = _NOT_OF_THE_ENGINE if plan.scripting.arms else {*_NOT_OF_THE_ENGINE, "script"}
    keys = arm.model_dump(exclude=ignored, exclude_defaults=True)
    # SGLang has another default than ours, and gets this key only where it is set.
    if "gpu_memory_utilization" in arm.model_fields_set:
        keys["gpu_memory_utilization"] = arm.gpu_memory_utilization
    return keys


class _Engine(NamedTuple):
    """The program that writes an arm's tokens, with its version, a hash of its code, and the packages beside it."""

    name: str
    build: str | None = None
    packages: frozenset[str] = frozenset()


def _engine(plan: LegPlan, role: Role) -> _Engine | None:
    """Describe the arm's engine, which starts before any gateway. Return None if it is unknown."""
    step = next(each for each in launches.preview(plan, role).steps if each.port)
    if step.package is None:
        return _Engine("the scripted model") if plan.arms[role].backend == "scripted" else None
    installed, program = launches.installed(plan, role, step), launches.program(plan, role, step)
    if installed is None or program.version is None or program.build is None:
        return None
    return _Engine(f"{step.package} {program.version}", program.build, packages_beside_an_engine(installed))


class EarlierBaseline(NamedTuple):
    """A run whose baseline stands for this leg's."""

    folder: RunFolder
    manifest: Manifest

    @classmethod
    def of(cls, plan: LegPlan) -> "EarlierBaseline | None":
        if "baseline" not in plan.players or "baseline" in plan.started:
            return None
        folder = RunFolder(Path(plan.leg.arm("baseline").model_dump()["run"]))
        with plan.request.placing_errors():
            manifest = folder.manifest()
            if "baseline" not in manifest.players:
                raise InputError(f"baseline.run is {folder.path}, in which no baseline played.")
        return cls(folder, manifest)

    def arm(self, plan: LegPlan) -> ArmRecord:
        arm = self.manifest.arm("baseline")
        name = "baseline" if arm.name == plan.leg.candidate.name else arm.name
        return arm.model_copy(update={"name": name, "kind": "recorded", "model_files": None, "gpus": ()})

    @property
    def notice(self) -> str:
        return (
            f"The baseline's episodes are those of {self.manifest.leg} from {when(self.manifest.started)}, so this run "
            "has no replay and no cross-check."
        )

    def require_fit(self, today: Manifest, plan: LegPlan) -> None:
        """Raise `InputError` unless that baseline played today's tasks in today's way."""
        if misfits := list(self._misfits(today, plan)):
            raise InputError(f"baseline.run does not fit this leg: {'; '.join(misfits)}. Play the baseline again.")

    def _misfits(self, today: Manifest, plan: LegPlan) -> Iterator[str]:
        earlier = self.manifest
        if earlier.harness != today.harness:
            yield f"its harness was {earlier.harness}, and this one is {today.harness}"
        elif absent := set(today.pairs) - set(earlier.pairs):
            yield f"it lacks {counted(len(absent), 'pair')}, such as {min(absent)}"
        else:
            yield from (f"the {name} tasks differ" for name, now in today.tasks.items() if earlier.tasks[name] != now)
        uncalled = SIMULATORS.keys() - plan.tasks.parties
        for key in plan.leg.keys_of_an_episode():
            if key not in uncalled and earlier.settings.get(key) != today.settings.get(key):
                yield f"its {key} differs"
        simulators = [{*(each.scripted_parties or ())} - {"baseline", "candidate"} for each in (earlier, today)]
        if earlier.scripted_parties is not None and simulators[0] != simulators[1]:
            yield "the scripted model plays a simulator in only one of the two"
