"""Collects the arm kinds and suites from the hooks."""

import importlib.util
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pluggy

from pytest_abgate import hooks, suites
from pytest_abgate.arms import kinds
from pytest_abgate.arms.kind import Kind
from pytest_abgate.errors import InputError
from pytest_abgate.suites.suite import Suite

_PREFIX = "pytest_abgate_"


class _Hooks(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        """As in pytest, a function's name is enough to make it a hook."""
        if not name.startswith(_PREFIX) or not callable(getattr(plugin, name)):
            return None
        return super().parse_hookimpl_opts(plugin, name) or {}


@dataclass(frozen=True)
class Registry:
    kinds: dict[str, Kind[Any]]
    suites: dict[str, Suite[Any]]


def load_registry(legs_file: Path, plugins: Iterable[object] = ()) -> Registry:
    """`plugins` are pytest's, where it is running. A later kind or suite replaces an earlier one of its name."""
    manager = _Hooks("pytest")
    manager.add_hookspecs(hooks)
    manager.register(kinds)
    manager.register(suites)
    manager.load_setuptools_entrypoints("abgate")
    given = [plugin for plugin in plugins if any(name.startswith(_PREFIX) for name in dir(plugin))]
    conftest = legs_file.with_name("conftest.py")
    if not any(getattr(plugin, "__file__", None) == str(conftest) for plugin in given):
        given += _site_hooks(conftest)
    for plugin in given:
        if not manager.is_registered(plugin):
            manager.register(plugin, name=f"plugin-{id(plugin)}")
    return Registry(
        kinds={kind.name: kind for found in reversed(manager.hook.pytest_abgate_arm_kinds()) for kind in found},
        suites={suite.name: suite for found in reversed(manager.hook.pytest_abgate_suites()) for suite in found},
    )


def _site_hooks(conftest: Path) -> list[object]:
    """Any other conftest.py is left alone, since importing one can be slow."""
    if not conftest.is_file() or f"def {_PREFIX}".encode() not in conftest.read_bytes():
        return []
    spec = importlib.util.spec_from_file_location("abgate_conftest", conftest)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{conftest} failed to load: {type(error).__name__}: {error}") from error
    return [module]
