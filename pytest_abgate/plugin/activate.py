"""Works out from the command line which leg is meant, and registers the plugins that run it."""

import atexit
import gc
import re
from collections.abc import Sequence
from pathlib import Path

import pytest

from pytest_abgate.errors import InputError
from pytest_abgate.legs.file import read_legs
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import LegRequest
from pytest_abgate.plugin.fixture_values import FixtureValues
from pytest_abgate.plugin.fixtures import PLUGIN_NAME
from pytest_abgate.plugin.internals import is_worker, typed_options
from pytest_abgate.plugin.selection import Selection, option_path, usage_errors


def _request(config: pytest.Config, named: Sequence[re.Match[str]]) -> LegRequest | None:
    """Return the leg that the options and the node ids in `named` ask for, or None if they ask for none."""
    option = config.option
    files = {option_path(config, found["file"]) for found in named}
    if not option.leg and named and not any(map(_has_legs, files)):
        return None  # Another plugin's node ids, in a TOML file of its own.
    names = {found["leg"] for found in named}
    if option.leg:
        names.add(option.leg)
    if option.legs_file:
        files.add(option_path(config, option.legs_file))
    if not names:
        # Options that only say how to run a leg may stand in addopts. These ask for a run.
        asks_for_a_run = option.leg_set or option.leg_smoke or option.leg_resume or option.leg_shard or option.leg_from
        if asks_for_a_run or typed_options(config).leg_gate:
            raise InputError("no leg is named. Add --leg NAME; `abgate legs` lists them.")
        return None
    if len(names) > 1 or len(files) > 1:
        raise InputError(
            f"one run takes one leg of one file, but this names {', '.join(sorted(names))}. Run each alone."
        )
    if not files:
        defaults = [config.invocation_params.dir / "legs.toml", config.rootpath / "legs.toml"]
        files = {next((path for path in defaults if path.exists()), defaults[0])}
    recording = None if option.leg_from is None else option_path(config, option.leg_from).resolve()
    return LegRequest(files.pop(), names.pop(), tuple(option.leg_set), option.leg_smoke, option.leg_scripted, recording)


def _has_legs(path: Path) -> bool:
    try:
        return bool(read_legs(path, path.name).tables)
    except InputError:
        return path.name == "legs.toml" or (path.is_file() and b"[[leg]]" in path.read_bytes())


def activate(config: pytest.Config, named: Sequence[re.Match[str]]) -> None:
    """Register the plugins that run a leg, if one is asked for. `named` has the arguments that are its node ids."""
    if config.option.help or config.option.version:
        return
    with usage_errors():
        if (request := _request(config, named)) is None:
            return
        config.pluginmanager.register(GcTuning(config), "abgate-garbage")
        plan = LegPlan.load(request, config.pluginmanager.get_plugins())
        selection = Selection(config, plan, named)
    config.pluginmanager.register(selection, "abgate-selection")
    if is_worker(config):
        from pytest_abgate.plugin.workers import RemoteRunAccess

        config.pluginmanager.register(FixtureValues(RemoteRunAccess(config), plan), PLUGIN_NAME)
    else:
        from pytest_abgate.plugin.session import LegSession

        session = LegSession(config, plan, selection)
        config.pluginmanager.register(session, "abgate-owner")
        config.pluginmanager.register(FixtureValues(session.access, plan), PLUGIN_NAME)


class GcTuning:
    """A plugin that makes garbage collections rare, and freezes the objects that exist once tests are collected.

    Modules, items and reports live to the end, and the collector would walk them again and again.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._before = gc.get_threshold()
        gc.set_threshold(50_000, 20, 100)
        config.add_cleanup(self._restore)

    def pytest_collection_finish(self) -> None:
        gc.freeze()

    def _restore(self) -> None:
        gc.set_threshold(*self._before)
        gc.unfreeze()
        # The interpreter's own last collections take a quarter of a short run's CPU.
        atexit.register(gc.freeze)
