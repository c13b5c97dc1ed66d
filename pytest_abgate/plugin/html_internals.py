"""Everything that reaches into the private parts of pytest-html 4. pyproject.toml has the matching upper bound."""

from pathlib import Path
from typing import Any

import pytest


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
