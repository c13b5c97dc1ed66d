"""Everything that reaches into the private parts of pytest 9, pytest-html 4 and pytest-xdist 3.

pyproject.toml has the matching upper bounds.
"""

import argparse
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import pytest
from _pytest.junitxml import LogXML, xml_key


def fixture_definitions(item: pytest.Item) -> dict[str, Any]:
    """The definition that a test gets for each of its fixtures, by name."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return {name: found[-1] for name, found in definitions.items()}


def typed_options(config: pytest.Config) -> argparse.Namespace:
    """Parse the real command line alone, without what `addopts` and PYTEST_ADDOPTS put in front of it."""
    return config._parser.parse_known_args(config.invocation_params.args)


def tear_down_everything(session: pytest.Session) -> None:
    """Finish the fixtures of a test that an interrupt cut short."""
    session._setupstate.teardown_exact(None)


def drop_uncounted_reports(config: pytest.Config, nodeid: str) -> None:
    """Free the reports of a test's set-up and teardown, which the terminal would keep although they passed."""
    uncounted = getattr(config.pluginmanager.get_plugin("terminalreporter"), "stats", {}).get("")
    while uncounted and uncounted[-1].nodeid == nodeid:
        uncounted.pop()


def keep_only_the_count(config: pytest.Config, nodeids: Collection[str]) -> None:
    """Replace the terminal's reports of these passed tests with one stand-in, unless an option is to list them."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal is None or terminal.hasopt("p") or terminal.hasopt("P") or config.option.durations is not None:
        return
    stand_in = pytest.TestReport("legs.toml", ("legs.toml", None, "a pair"), {}, "passed", None, "call")
    reports = terminal.stats.get("passed", [])
    reports[:] = [stand_in if report.nodeid in nodeids else report for report in reports]


class _PassedCase(NamedTuple):
    """Stands in for the junit plugin's record of a test, which takes five times the memory."""

    classname: str
    name: str
    time: str
    properties: Element

    def to_xml(self) -> Element:
        case = Element("testcase", classname=self.classname, name=self.name, time=self.time)
        case.append(self.properties)
        return case


class JunitWriter:
    """A handle on pytest's junit plugin, whose path is otherwise fixed at start-up."""

    def __init__(self, config: pytest.Config, plugin: LogXML) -> None:
        self._config, self._plugin = config, plugin
        self._properties: dict[tuple[object, ...], Element] = {}

    @classmethod
    def find(cls, config: pytest.Config) -> "JunitWriter | None":
        plugin = config.stash.get(xml_key, None)
        return cls(config, plugin) if plugin else None

    @property
    def path(self) -> Path:
        return Path(self._plugin.logfile)

    def move_to(self, path: Path) -> None:
        self._plugin.logfile = str(path)

    def switch_off(self) -> None:
        self._config.pluginmanager.unregister(self._plugin)
        del self._config.stash[xml_key]

    def shrink_last_case(self) -> None:
        """Keep the test that just ended in less memory, if it holds only properties. Equal properties are shared."""
        reporters: list[Any] = self._plugin.node_reporters_ordered
        case = reporters[-1].to_xml()
        if len(case) == 1 and case[0].tag == "properties" and list(case.attrib) == ["classname", "name", "time"]:
            values = tuple(value for each in case[0] for value in each.attrib.values())
            classname, name, time = map(sys.intern, case.attrib.values())
            reporters[-1] = _PassedCase(classname, name, time, self._properties.setdefault(values, case[0]))


class HtmlWriter:
    """A handle on pytest-html's plugin, whose path is otherwise fixed at start-up."""

    def __init__(self, config: pytest.Config, plugin: Any) -> None:
        self._config, self._plugin = config, plugin

    @classmethod
    def find(cls, config: pytest.Config) -> "HtmlWriter | None":
        for plugin in config.pluginmanager.get_plugins():
            if type(plugin).__module__.startswith("pytest_html.") and hasattr(plugin, "_report_path"):
                return cls(config, plugin)
        return None

    @property
    def path(self) -> Path:
        return Path(self._plugin._report_path)

    def move_to(self, path: Path) -> None:
        self._plugin._report_path = path

    def switch_off(self) -> None:
        self._config.pluginmanager.unregister(self._plugin)

    def drop_reports(self, nodeid: str) -> None:
        """Free the reports of a test that has its row, which the plugin would keep to the end."""
        self._plugin._reports.pop(nodeid, None)


def is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def is_controller(config: pytest.Config) -> bool:
    """Whether this process hands tests out to workers."""
    return config.pluginmanager.has_plugin("dsession")


def worker_input(config_or_node: Any) -> dict[str, Any]:
    """The values that the controller hands to a worker as it starts, from either side."""
    values: dict[str, Any] = config_or_node.workerinput
    return values


def restore_queue_order(scheduler: Any) -> None:
    """Put the tests that are still to be handed out back into the order of collection."""
    if isinstance(pending := getattr(scheduler, "pending", None), list):
        pending.sort()
