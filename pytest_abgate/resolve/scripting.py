"""Decides, once for a run, which parties the scripted model plays."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pytest_abgate.arms.kind import Kind
from pytest_abgate.arms.scripting import has_builtin_worker
from pytest_abgate.legs.schema import Leg, Simulator
from pytest_abgate.records import SIMULATORS, Party
from pytest_abgate.suites.protocol import Suite

SCRIPTED = "scripted"
"""The `model` with which a leg asks for a scripted simulator."""


@dataclass(frozen=True)
class Scripting:
    """How much of a run the scripted model stands in for."""

    everything: bool
    """Whether the whole run is scripted, so that it needs no GPU, key or download."""
    arms: bool
    """Whether scripted tokens take the place of weights, in every arm whose kind allows that."""
    frontends_only: bool
    """Whether only the frontends are under test, so that a gateway may get the built-in worker as its engine."""
    simulators: dict[Party, Simulator | None]
    """The model that plays the user and the one that plays the judge, or None for the scripted model."""


def decide_scripting(leg: Leg, suite: Suite[Any], kinds: Iterable[Kind[Any]], *, asked: bool) -> Scripting:
    """Decide what the scripted model plays.

    `asked` says that `--leg-scripted` was given. Beside a `scripted` arm, real weights make no sense, so none are
    loaded.
    """
    everything = asked or leg.scripted or suite.always_scripted
    has_scripted_arm = any(kind.always_scripted for kind in kinds)
    arms = everything or has_scripted_arm
    simulators: dict[Party, Simulator | None] = {}
    for party in SIMULATORS:
        given: Simulator = getattr(leg, party)
        has_own_endpoint = bool(given.url or given.api_key_env)
        is_scripted = everything or (not has_own_endpoint and (arms or given.model == SCRIPTED))
        simulators[party] = None if is_scripted else given
    frontends_only = has_scripted_arm or (suite.always_scripted and has_builtin_worker())
    return Scripting(everything, arms, frontends_only, simulators)
