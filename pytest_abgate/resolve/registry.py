"""Collects the arm kinds, suites and faults from the hooks."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pluggy

from pytest_abgate import hooks, suites
from pytest_abgate.arms import kinds
from pytest_abgate.arms.kind import Kind
from pytest_abgate.errors import InputError
from pytest_abgate.judge.catalogue import BUILT_IN_FAULTS, FaultCatalogue
from pytest_abgate.judge.fault_type import FaultType
from pytest_abgate.resolve.conftest_plugins import conftest_plugins
from pytest_abgate.suites.protocol import Suite

_PREFIX = "pytest_abgate_"
Provided = TypeVar("Provided")


class _Hooks(pluggy.PluginManager):
    """A plugin manager for our hooks, which also works where pytest is not running."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        """Recognise a hook by its function's name alone, as pytest does."""
        if not name.startswith(_PREFIX) or not callable(getattr(plugin, name)):
            return None
        return super().parse_hookimpl_opts(plugin, name) or {}


@dataclass(frozen=True)
class Registry:
    """The arm kinds, suites and faults that a leg may name."""

    kinds: dict[str, Kind[Any]]
    suites: dict[str, Suite[Any]]
    faults: FaultCatalogue


def load_registry(legs_file: Path, plugins: Iterable[object] = ()) -> Registry:
    """Collect the built-in kinds, suites and faults, and those of entry points, plugins and conftest.py.

    `plugins` are pytest's, where it is running. A later kind or suite replaces an earlier one of the same name.
    """
    manager = _Hooks("pytest")
    manager.add_hookspecs(hooks)
    manager.register(kinds)
    manager.register(suites)
    manager.load_setuptools_entrypoints("abgate")
    loaded = list(plugins)
    conftest = legs_file.with_name("conftest.py")
    if not any(getattr(plugin, "__file__", None) == str(conftest) for plugin in loaded):
        loaded += conftest_plugins(conftest)
    given = [plugin for plugin in loaded if any(name.startswith(_PREFIX) for name in dir(plugin))]
    for plugin in given:
        if not manager.is_registered(plugin):
            manager.register(plugin, name=f"plugin-{id(plugin)}")
    return Registry(
        kinds={kind.name: kind for kind in _provided(manager, "arm_kinds", Kind)},
        suites={suite.name: suite for suite in _provided(manager, "suites", Suite)},
        faults=BUILT_IN_FAULTS.plus(_provided(manager, "faults", FaultType)),
    )


def _provided(manager: pluggy.PluginManager, hook: str, expected: type[Provided]) -> list[Provided]:
    """All that one hook's implementations return, the built-in ones first."""
    provided = []
    for returned in reversed(getattr(manager.hook, f"{_PREFIX}{hook}")()):
        items = list(returned) if isinstance(returned, Iterable) else None
        if items is None or not all(isinstance(item, expected) and hasattr(item, "name") for item in items):
            wanted = f"{expected.__name__} objects, each with a name"
            if expected is FaultType:
                wanted = "functions that have the @fault decorator"
            raise InputError(f"{_PREFIX}{hook} returned {returned!r:.100}. Return a list of {wanted}.")
        provided += items
    return provided
