"""Works out the rules of a run's cross-check, which the manifest records."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_abgate.arms.family_choice import family_for
from pytest_abgate.errors import InputError
from pytest_abgate.records import ROLES, CrossCheckRules, KnownDifference, PairKey, Role
from pytest_abgate.resolve import launches
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.tokens import prompts_may_differ
from pytest_abgate.suites.conformance.case_file import known_for, read_cases

_NOT_OF_THE_ENGINE = {
    *("name", "kind", "gpus", "startup_timeout", "api_key_env"),
    *("tool_parser", "reasoning_parser", "chat_template", "gateway_args", "gateway_command", "scripted_worker"),
    # What these lead to is compared: the program and the weights.
    *("engine", "venv", "model", "model_cache"),
}


def cross_check_rules(resolved: ResolvedLeg, pairs: Sequence[PairKey], *, judged: bool) -> CrossCheckRules | None:
    """Return the rules, or None if the run has no cross-check. A rerun skips it, unless it is all that tests an arm."""
    leg, plan = resolved.leg, resolved.tokens
    if not (plan.frontends and resolved.tasks.catalog.tapped and (judged or plan.idle)):
        return None
    as_recorded = tuple(role for role in ROLES if role not in plan.frontends)
    rules = CrossCheckRules(
        as_recorded=as_recorded,
        streams=leg.cross_check_streams,
        strict=leg.is_strict and not resolved.players,
        prompts_may_differ=prompts_may_differ(leg),
        is_one_stack=leg.arm("baseline").kind == leg.candidate.kind,
        without_an_engine=tuple(role for role in ROLES if _kind_of(resolved, role) == "scripted"),
    )
    if recording := resolved.suite.recording(leg):
        turns = sum(episode.agent.calls for key in pairs for episode in recording.episodes(key, as_recorded))
        missing = recording.missing_episodes(as_recorded)
        return rules.model_copy(
            update={"recording": str(recording.folder.path), "turns": turns, "missing_episodes": missing}
        )
    return rules.model_copy(update={"engines_differ": next(_engine_differences(resolved.as_players()), None)})


def _kind_of(resolved: ResolvedLeg, role: Role) -> str:
    """The kind of the arm that gives this role's readings. For a `recorded` arm, that is the one which played."""
    recording = resolved.suite.recording(resolved.leg)
    if recording and resolved.plans[role].kind.is_recorded:
        return recording.manifest.arm(role if role in recording.manifest.roles else "candidate").kind
    return resolved.leg.arm(role).kind


def known_entries(resolved: ResolvedLeg) -> tuple[KnownDifference, ...]:
    """Read the entries of the leg's `cases` file that hold for its model."""
    leg, family = resolved.leg, None
    with resolved.request.placing_errors():
        file = read_cases(leg.cases)
    if any(each.families for each in file.known):
        with contextlib.suppress(InputError):
            family = family_for(leg.candidate).name
    return tuple(
        KnownDifference(patterns=each.patterns, fault=each.fault, kind=each.kind, trigger=each.trigger, rate=each.rate)
        for each in known_for(file, family)
    )


def _engine_differences(resolved: ResolvedLeg) -> Iterator[str]:
    """Say in what the arms may differ behind their frontends. Every key counts unless it is known not to."""
    baseline, candidate = (_engine_keys(resolved, role) for role in ROLES)
    yield from (f"their {key} differs" for key in baseline | candidate if baseline.get(key) != candidate.get(key))
    if len({resolved.plans[role].source() for role in ROLES}) > 1:
        yield "their weights differ"
    first, second = (_engine(resolved, role) for role in ROLES)
    if first is None or second is None:
        yield "the version of an engine is unknown"
    elif first.name != second.name:
        yield f"their engines are {first.name} and {second.name}"
    elif first.build != second.build:
        yield f"their engines are different builds of {first.name}"
    elif packages := sorted(first.packages ^ second.packages):
        yield f"their engines' environments differ, as in {packages[0]}"


def _engine_keys(resolved: ResolvedLeg, role: Role) -> dict[str, object]:
    """The arm's keys that may reach its engine, without those that are at their defaults."""
    arm = resolved.leg.arm(role)
    ignored = _NOT_OF_THE_ENGINE if resolved.scripting.arms else {*_NOT_OF_THE_ENGINE, "script"}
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


def _engine(resolved: ResolvedLeg, role: Role) -> _Engine | None:
    """Describe the arm's engine, which starts before any gateway. Return None if it is unknown."""
    step = next(each for each in launches.preview(resolved, role).steps if each.port)
    if step.package is None:
        return _Engine("the scripted model") if resolved.plans[role].backend == "scripted" else None
    installed, program = launches.installed(resolved, role, step), launches.program(resolved, role, step)
    if installed is None or program.version is None or program.build is None:
        return None
    packages = frozenset(each for each in installed.packages() if not each.startswith("smg"))
    return _Engine(f"{step.package} {program.version}", program.build, packages)
