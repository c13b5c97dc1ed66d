"""Works out the rules of a run's cross-check, which the manifest records."""

import contextlib
from collections.abc import Iterator, Sequence

from pytest_abgate.arms.family_choice import family_for
from pytest_abgate.errors import InputError
from pytest_abgate.records import ROLES, CrossCheckRules, KnownDifference, PairKey, Role
from pytest_abgate.resolve import launches
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.tokens import prompts_may_differ
from pytest_abgate.suites.conformance.case_file import known_for, read_cases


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
        known=_known_differences(resolved),
    )
    if recording := resolved.suite.recording(leg):
        turns = sum(episode.agent.calls for key in pairs for episode in recording.episodes(key, as_recorded))
        return rules.model_copy(update={"recording": str(recording.folder.path), "turns": turns})
    return rules.model_copy(update={"engines_differ": next(_engine_differences(resolved.as_players()), None)})


def _known_differences(resolved: ResolvedLeg) -> tuple[KnownDifference, ...]:
    with resolved.request.placing_errors():
        file = read_cases(resolved.leg.cases)
    family = None
    # A night on real weights needs no family, unless an entry is meant for one.
    if any(each.families for each in file.known):
        with contextlib.suppress(InputError):
            family = family_for(resolved.leg.candidate).name
    entries = known_for(file, family)
    return tuple(KnownDifference(patterns=each.patterns, fault=each.fault, kind=each.kind) for each in entries)


def _engine_differences(resolved: ResolvedLeg) -> Iterator[str]:
    """Say in what the arms may differ behind their frontends."""
    baseline, candidate = map(resolved.leg.arm, ROLES)
    keys = ["tp", "engine_args", "device"]
    if resolved.scripting.arms:
        keys.append("script")
    yield from (f"their {key} differs" for key in keys if getattr(baseline, key) != getattr(candidate, key))
    if len({resolved.plans[role].source() for role in ROLES}) > 1:
        yield "their weights differ"
    engines = [_engine(resolved, role) for role in ROLES]
    if None in engines:
        yield "the version of an engine is unknown"
    elif engines[0] != engines[1]:
        yield f"their engines are {engines[0]} and {engines[1]}"


def _engine(resolved: ResolvedLeg, role: Role) -> str | None:
    """Name the program that writes an arm's tokens, with its version. It starts before any gateway."""
    steps = launches.preview(resolved, role).steps
    step = next(each for each in steps if each.port)
    if step.package is None:
        return "the scripted model" if resolved.plans[role].backend == "scripted" else None
    program = launches.installed(resolved, role, step)
    version = program.version(step.package) if program else None
    return f"{step.package} {version}" if version else None
