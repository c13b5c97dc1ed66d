"""Loads a leg in the test's own process."""

from pathlib import Path

from pytest_abgate.resolve import launches
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.registry import load_registry
from pytest_abgate.resolve.request import LegRequest
from tests.support.site import ROOT

REGISTRY = load_registry(Path("/nowhere/legs.toml"))


def starter(name, *overrides, **options):
    return ResolvedLeg(LegRequest(ROOT / "legs.toml", name, overrides, **options), REGISTRY)


def steps(resolved, role):
    """The arm's processes, as `abgate legs` would print them."""
    return launches.preview(resolved, role).steps
