"""Has pytest's junit plugin and pytest-html write into the run's folder."""

import functools
import os
import shutil
from collections import Counter
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_abgate.plugin.internals import HtmlWriter, JunitWriter, drop_uncounted_reports
from pytest_abgate.plugin.nodes import LegItem, PairItem
from pytest_abgate.report.files import HTML, JUNIT
from pytest_abgate.store.writer import RunWriter

_ALL_ROWS_UP_TO, _ROWS_PER_STATUS = 600, 100


class ReportFiles:
    """A plugin that steers junit.xml and report.html into the run's folder, and adapts the page to a leg."""

    def __init__(self, config: pytest.Config, title: str) -> None:
        self.top = ""
        """The HTML that stands above pytest-html's table."""
        self._config = config
        self._title = title
        self._page: Any = None
        self._current: PairItem | None = None
        self._left_out = 0
        self._rows: Counter[str] = Counter()
        option = config.option
        self._ours = {JUNIT: not getattr(option, "xmlpath", True), HTML: not getattr(option, "htmlpath", True)}
        """For each file, whether we choose its path because the user named none."""
        if self._ours[JUNIT]:
            option.xmlpath = os.devnull
        if self._ours[HTML]:
            option.htmlpath, option.self_contained_html = os.devnull, True

    @functools.cached_property
    def _writers(self) -> dict[str, JunitWriter | HtmlWriter]:
        """The plugin that writes each file, by the file's name."""
        found: dict[str, JunitWriter | HtmlWriter | None] = {
            JUNIT: JunitWriter.find(self._config),
            HTML: HtmlWriter.find(self._config),
        }
        return {name: plugin for name, plugin in found.items() if plugin}

    def point_at(self, folder: Path) -> None:
        """Send the files for which the user named no path into the run's folder."""
        for name, plugin in self._writers.items():
            if self._ours[name]:
                plugin.move_to(folder / name)

    def abandon(self) -> None:
        """Write only the files that the user asked for. Without a run there is no folder for the others."""
        for name, plugin in self._writers.items():
            if self._ours[name]:
                plugin.switch_off()

    def finish(self, writer: RunWriter) -> None:
        """Copy the files that went elsewhere into the run's folder, and mask any key that a user's test printed."""
        for name, plugin in self._writers.items():
            page = plugin.path
            if page.is_file():
                text = page.read_text(encoding="utf-8")
                for path in {writer.path / name, page}:
                    if path != page or writer.secrets.redact(text) != text:
                        writer.write(path, text)
                assets = page.with_name("assets")
                if name == HTML and page.parent != writer.path and not self._config.option.self_contained_html:
                    shutil.copytree(assets, writer.path / assets.name, dirs_exist_ok=True)

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_report_title(self, report: Any) -> None:
        self._page = report
        if self._ours[HTML]:
            report.title = self._title

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_summary(self, prefix: list[str]) -> None:
        prefix.append(self.top)
        if self._left_out:
            prefix.append(f"<p>The table below leaves {self._left_out:,} pairs out. junit.xml has them all.</p>")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, LegItem) and (report.when == "call" or not report.passed):
            report.duration = item.seconds
        if isinstance(item, PairItem):
            self._current = item
        return report

    @pytest.hookimpl(optionalhook=True)
    def pytest_html_results_table_row(self, report: pytest.TestReport, cells: list[str]) -> None:
        """Link a pair's row to its view. A large leg's table keeps only some rows, or the page would never open."""
        if (item := self._current) is None or report.nodeid != item.nodeid:
            return
        if report.when != "call" and report.passed:
            cells.clear()
            return
        self._rows[item.status] += 1
        if item.session.testscollected <= _ALL_ROWS_UP_TO or self._rows[item.status] <= _ROWS_PER_STATUS:
            link = f'<td class="col-links"><a href="#{item.key.node}">pair</a>'
            cells[:] = [cell.replace('<td class="col-links">', link) for cell in cells]
        else:
            cells.clear()
            self._left_out += 1
            # pytest-html counts only the rows that it shows. Assigning to `outcomes` adds one to a status's count.
            self._page.outcomes = item.status

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        """Free a pair's reports, which pytest-html and the terminal would otherwise keep to the end."""
        if not self._current or self._current.nodeid != nodeid:
            return
        if isinstance(plugin := self._writers.get(HTML), HtmlWriter):
            plugin.drop_reports(nodeid)
        if isinstance(plugin := self._writers.get(JUNIT), JunitWriter):
            plugin.shrink_last_case()
        drop_uncounted_reports(self._config, nodeid)
        self._current.user_properties.clear()
