"""Collects the arm kinds, suites and faults from the hooks, the same ones under pytest and under `abgate`."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import pluggy

from pytest_abgate import hooks, suites
from pytest_abgate.errors import InputError
from pytest_abgate.judge.catalogue import BUILT_IN_FAULTS, FaultCatalogue
from pytest_abgate.judge.fault_type import FaultType
from pytest_abgate.stacks import built_in
from pytest_abgate.stacks.kind import Kind
from pytest_abgate.suites.protocol import Suite

_PREFIX = "pytest_abgate_"
Provided = TypeVar("Provided")

_NAMES_A_HOOK = re.compile(rb"pytest_abgate_\w")
_MAY_IMPORT_A_HOOK = re.compile(rb"import\s+\*|pytest_plugins")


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
    manager.register(built_in)
    manager.register(suites)
    manager.load_setuptools_entrypoints("abgate")
    loaded = list(plugins)
    conftest = legs_file.with_name("conftest.py")
    if not any(getattr(plugin, "__file__", None) == str(conftest) for plugin in loaded):
        loaded += _conftest_plugins(conftest)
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


def _conftest_plugins(conftest: Path) -> list[ModuleType]:
    """Import the conftest.py and the modules in its `pytest_plugins`. A file that cannot hold a hook is skipped."""
    text = conftest.read_bytes() if conftest.is_file() else b""
    names_a_hook = _NAMES_A_HOOK.search(text)
    if not names_a_hook and not _MAY_IMPORT_A_HOOK.search(text):
        return []
    try:
        module = _imported(conftest)
        plugins = getattr(module, "pytest_plugins", ())
        names = plugins.split(",") if isinstance(plugins, str) else plugins
        # pytest's own plugins, such as pytester, are not modules by these names.
        return [module, *(importlib.import_module(name) for name in names if importlib.util.find_spec(name))]
    except Exception as error:
        if names_a_hook:
            raise InputError(f"{conftest} failed to load: {type(error).__name__}: {error}") from error
        # It may belong to the repository's other tests, whose packages a job that only lists legs does not install.
        return []


def _imported(conftest: Path) -> ModuleType:
    """Import the conftest.py with its folder, or the folder above its package, first on the path."""
    root = next(folder for folder in conftest.parents if not (folder / "__init__.py").exists())
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    if root != conftest.parent:
        return importlib.import_module(".".join(conftest.relative_to(root).with_suffix("").parts))
    # pytest may have given the name `conftest` to another folder's file.
    spec = importlib.util.spec_from_file_location("abgate_conftest", conftest)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
