"""Loads a leg in the test's own process."""

from pathlib import Path

from pytest_abgate.run import launches
from pytest_abgate.run.registry import load_registry
from pytest_abgate.run.setup import Choice, Setup
from tests.support.site import ROOT

REGISTRY = load_registry(Path("/nowhere/legs.toml"))


def starter(name, *overrides, **options):
    return Setup(Choice(ROOT / "legs.toml", name, overrides, **options), REGISTRY)


def steps(setup, role):
    """The arm's processes, as `abgate legs` would print them."""
    return launches.preview(setup, role).steps
