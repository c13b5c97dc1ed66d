"""The hooks through which arm kinds, suites and faults are added.

Implement them in a conftest.py beside legs.toml, or in a module named by an `abgate` entry point.
"""

from collections.abc import Sequence
from typing import Any

import pluggy

_hookspec = pluggy.HookspecMarker("pytest")


@_hookspec
def pytest_abgate_arm_kinds() -> Sequence[Any] | None:
    """Return instances of `pytest_abgate.Kind`."""


@_hookspec
def pytest_abgate_suites() -> Sequence[Any] | None:
    """Return instances of `pytest_abgate.Suite`."""


@_hookspec
def pytest_abgate_faults() -> Sequence[Any] | None:
    """Return instances of `pytest_abgate.FaultType`, as the `pytest_abgate.fault` decorator makes them."""
