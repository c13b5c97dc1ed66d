"""The hooks through which arm kinds and suites are added, the built-in ones included.

Implement them in a conftest.py beside legs.toml, or in a module named by an `abgate` entry point.
"""

from collections.abc import Sequence
from typing import Any

import pluggy

_hookspec = pluggy.HookspecMarker("pytest")


@_hookspec
def pytest_abgate_arm_kinds() -> Sequence[Any] | None:
    """Return instances of `pytest_abgate.arms.kind.Kind`."""


@_hookspec
def pytest_abgate_suites() -> Sequence[Any] | None:
    """Return instances of `pytest_abgate.suites.suite.Suite`."""
