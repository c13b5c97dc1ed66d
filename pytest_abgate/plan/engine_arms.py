"""Fits a leg's arms to a check of their engines, or refuses an arm that cannot do its part in one."""

from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import Role
from pytest_abgate.stacks.kind import Kind
from pytest_abgate.suites.protocol import Suite

Kinds = dict[Role, Kind[Any]]


def arms_for(suite: Suite[Any], leg: Leg, kinds: Kinds, *, scripted: bool) -> tuple[Leg, Kinds]:
    """Return the leg and its kinds as the suite runs them. A check of the engines leaves every gateway out."""
    if not suite.checks_engines:
        if any(kind.is_reference for kind in kinds.values()):
            raise InputError('a reference arm only samples and scores token ids. Set suite = "logprobs".')
        return leg, kinds
    alone = {role: kinds[role].engine_alone(arm) for role, arm in leg.arms.items()}
    for role, (kind, _) in alone.items():
        _require_its_part(role, kind, scripted=scripted)
    changed = leg.model_copy(update={role: arm for role, (_, arm) in alone.items()})
    return changed, {role: kind for role, (kind, _) in alone.items()}


def _require_its_part(role: Role, kind: Kind[Any], *, scripted: bool) -> None:
    api = kind.token_api
    if api is None:
        raise InputError(f"the {role} is a {kind.name} arm, which has no engine that takes token ids. Choose another.")
    if role == "baseline" and not api.can_score:
        raise InputError(
            f"the baseline has to score the candidate's tokens, which a {kind.name} arm cannot do. Make it the "
            'candidate, and write baseline = { kind = "reference" }.'
        )
    if scripted and not api.scores_when_scripted:
        raise InputError(f"the scripted model gives no logprobs in a {kind.name} arm. Run this leg on real weights.")
