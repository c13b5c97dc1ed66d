"""Loads a leg in the test's own process."""

from pathlib import Path

from pytest_abgate.plan import launches
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.registry import load_registry
from pytest_abgate.plan.request import LegRequest
from tests.support.site import ROOT

REGISTRY = load_registry(Path("/nowhere/legs.toml"))


def starter(name, *overrides, **options):
    return LegPlan.of(LegRequest(ROOT / "legs.toml", name, overrides, **options), REGISTRY)


def steps(plan, role):
    """The arm's processes, as `abgate legs` would print them."""
    return launches.preview(plan, role).steps
