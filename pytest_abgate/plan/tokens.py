"""Decides, once for a run, whose tokens are recorded and whose frontends are cross-checked."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.host.flags import name_of, split_flags
from pytest_abgate.legs.schema import Arm, Leg
from pytest_abgate.records import ROLES, Role
from pytest_abgate.stacks.kind import Kind
from pytest_abgate.suites.protocol import Suite

Kinds = Mapping[Role, Kind[Any]]
_TOKENIZER_FLAGS = ("--tokenizer", "--tokenizer-path", "--chat-template", "--revision")


@dataclass(frozen=True)
class TokenPlan:
    """What a run does with tokens. By default it does nothing."""

    recorded: tuple[Role, ...] = ()
    frontends: tuple[Role, ...] = ()
    """The arms whose frontends the cross-check starts. It is empty if there is no cross-check."""
    idle: tuple[Role, ...] = ()
    """The arms that play no episodes."""
    notices: tuple[str, ...] = ()


def plan_tokens(leg: Leg, suite: Suite[Any], kinds: Kinds) -> TokenPlan:
    """Make the plan. What the leg asks for outright is refused if it cannot be done, and a default gives way."""
    if suite.recording(leg):
        return _over_a_recording(leg, kinds)
    for role, arm in leg.arms.items():
        if kinds[role].is_recorded and (role == "candidate" or not getattr(arm, "run", None)):
            remedy = "Add --leg-from RUN, or take the baseline's episodes from a run with baseline.run."
            raise InputError(f"{role}.kind is recorded, which needs a recording to check. {remedy}")
        if kinds[role].is_recorded and (leg.mode == "shadow" or suite.needs_quiet_arms):
            raise InputError("a recorded baseline cannot play a shadow night, or take turns in a measurement of speed.")
    if suite.sends_requests and leg.scripted:
        return _over_the_user_s_requests(leg, kinds)
    if not suite.records_tokens or suite.needs_quiet_arms:
        # A nightly leg keeps its mode when only its suite is changed.
        if leg.mode == "shadow" and not suite.always_scripted:
            raise InputError(f'mode is "shadow", but the {leg.suite} suite records no tokens. Choose another mode.')
        return TokenPlan()
    return _shadow(leg, kinds) if leg.mode == "shadow" else _night(leg, kinds)


def _over_a_recording(leg: Leg, kinds: Kinds) -> TokenPlan:
    frontends = tuple(role for role in ROLES if not kinds[role].is_recorded)
    if not frontends:
        raise InputError("both arms are recorded, so there is no frontend to check. Give the candidate another kind.")
    for role in frontends:
        if problem := kinds[role].cannot_play_back(leg.arm(role)):
            raise InputError(f"{problem}. To take its replies from the recording, set {role}.kind=recorded.")
    return TokenPlan(frontends=frontends, idle=ROLES)


def _over_the_user_s_requests(leg: Leg, kinds: Kinds) -> TokenPlan:
    for role in ROLES:
        if problem := kinds[role].cannot_play_back(leg.arm(role)):
            raise InputError(f"{problem}, as a scripted leg of requests needs. Run it with real arms.")
    return TokenPlan(frontends=ROLES, idle=ROLES)


def _shadow(leg: Leg, kinds: Kinds) -> TokenPlan:
    if leg.baseline is None or False in (leg.record_tokens, leg.cross_check):
        raise InputError('mode is "shadow", which needs a baseline, record_tokens and cross_check.')
    if problem := kinds["baseline"].cannot_record(leg.baseline) or kinds["candidate"].cannot_play_back(leg.candidate):
        raise InputError(f'mode is "shadow", but {problem}.')
    if leg.baseline.model != leg.candidate.model:
        raise InputError('mode is "shadow", but the arms serve different models.')
    frontends = tuple(role for role in ROLES if not kinds[role].cannot_play_back(leg.arm(role)))
    notice = (
        "Shadow mode: only the baseline played, so the candidate has no scores. This does not test the candidate's "
        "engine, its behaviour under load, or the conversations into which its own replies would have led."
    )
    return TokenPlan(("baseline",), frontends, idle=("candidate",), notices=(notice,))


def _night(leg: Leg, kinds: Kinds) -> TokenPlan:
    unrecordable = {role: problem for role, arm in leg.arms.items() if (problem := kinds[role].cannot_record(arm))}
    recorded = tuple(role for role in leg.arms if role not in unrecordable)
    if leg.record_tokens and not recorded:
        raise InputError(f"record_tokens is true, but {unrecordable['candidate']}.")
    notices: tuple[str, ...] = ()
    if leg.record_tokens is False or (leg.record_tokens is None and unrecordable):
        recorded = ()
    if leg.record_tokens is None and all(kind.loads_weights for kind in kinds.values()):
        notices = tuple(dict.fromkeys(f"No tokens are recorded: {problem}." for problem in unrecordable.values()))
    obstacle = next(_obstacles_to_a_cross_check(leg, kinds), None)
    if leg.cross_check and obstacle:
        raise InputError(f"cross_check is true, but {obstacle}.")
    is_wanted = not prompts_may_differ(leg) if leg.cross_check is None else leg.cross_check
    return TokenPlan(recorded, ROLES if is_wanted and not obstacle else (), notices=notices)


def _obstacles_to_a_cross_check(leg: Leg, kinds: Kinds) -> Iterator[str]:
    if leg.baseline is None:
        yield "the leg has no baseline"
    if leg.record_tokens is False:
        yield "record_tokens is false"
    for role, arm in leg.arms.items():
        yield from filter(None, (kinds[role].cannot_record(arm), kinds[role].cannot_play_back(arm)))


def prompts_may_differ(leg: Leg) -> bool:
    """Whether the arms differ on purpose in their model, their tokenizer or their chat template."""
    started = [arm for arm in leg.arms.values() if arm.kind != "recorded"]
    return len({_prompt_sources(arm) for arm in started}) > 1


def _prompt_sources(arm: Arm) -> tuple[object, ...]:
    arguments = (*arm.engine_args, *getattr(arm, "gateway_args", ()))
    named = [" ".join(group) for group in split_flags(arguments) if name_of(group) in _TOKENIZER_FLAGS]
    return arm.model, arm.template_text, arm.script.tokenizer, arm.script.family, *named
