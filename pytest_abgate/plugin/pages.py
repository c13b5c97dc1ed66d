"""Has pytest's junit plugin and pytest-html write into the run's folder.

Both fix their paths at start-up, before the folder is ours. Moving them reaches into pytest 9 and pytest-html 4.
"""

import os
import shutil
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest
from _pytest.junitxml import LogXML, xml_key

from pytest_abgate.plugin.nodes import LegItem
from pytest_abgate.store.writer import RunWriter

_JUNIT, _HTML = "junit.xml", "report.html"


class Pages:
    def __init__(self, config: pytest.Config, title: str) -> None:
        self.top = ""
        """What stands above pytest-html's table."""
        self._config = config
        self._title = title
        option = config.option
        self._ours = {_JUNIT: not getattr(option, "xmlpath", True), _HTML: not getattr(option, "htmlpath", True)}
        if self._ours[_JUNIT]:
            option.xmlpath = os.devnull
        if self._ours[_HTML]:
            option.htmlpath, option.self_contained_html = os.devnull, True

    def _writers(self) -> dict[str, tuple[Any, str]]:
        """For each page, the plugin that writes it and the attribute with its path."""
        found = {}
        for plugin in self._config.pluginmanager.get_plugins():
            if isinstance(plugin, LogXML):
                found[_JUNIT] = (plugin, "logfile")
            elif type(plugin).__module__.startswith("pytest_html.") and hasattr(plugin, "_report_path"):
                found[_HTML] = (plugin, "_report_path")
        return found

    def point_at(self, folder: Path) -> None:
        for name, (plugin, attribute) in self._writers().items():
            if self._ours[name]:
                setattr(plugin, attribute, type(getattr(plugin, attribute))(folder / name))

    def abandon(self) -> None:
        """Without a run there is no folder, so only the pages that the user asked for are written."""
        for name, (plugin, _) in self._writers().items():
            if self._ours[name]:
                self._config.pluginmanager.unregister(plugin)
                if name == _JUNIT:
                    del self._config.stash[xml_key]

    def finish(self, writer: RunWriter) -> None:
        """Copies the pages that went elsewhere. A user's own test may have printed a key into either."""
        for name, (plugin, attribute) in self._writers().items():
            page = Path(getattr(plugin, attribute))
            if page.is_file():
                text = page.read_text(encoding="utf-8")
                for path in {writer.path / name, page}:
                    if path != page or writer.secrets.redact(text) != text:
                        writer.write(path, text)
                assets = page.with_name("assets")
                if name == _HTML and page.parent != writer.path and not self._config.option.self_contained_html:
                    shutil.copytree(assets, writer.path / assets.name, dirs_exist_ok=True)

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_report_title(self, report: Any) -> None:
        if self._ours[_HTML]:
            report.title = self._title

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_summary(self, prefix: list[str]) -> None:
        prefix.append(self.top)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, LegItem) and (report.when == "call" or not report.passed):
            report.duration = item.seconds
            if item.html:
                from pytest_html import extras

                report.extras = [extras.html(item.html)]  # type: ignore[attr-defined]
                item.html = ""
        return report
