"""Keeps `--leg-gate` from passing a session that reached no verdict."""

import pytest

from pytest_abgate.plugin.selection import Selection


class Gate:
    """A plugin that fails a session without a verdict. A rerun and a shard may pass, but say that they have none."""

    def __init__(self, config: pytest.Config, selection: Selection) -> None:
        self._config = config
        self._selection = selection
        self._has_verdict = False
        self._remark: str | None = None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        verdict = self._selection.verdict
        if verdict and report.nodeid == verdict.nodeid and report.when == "call" and not report.skipped:
            self._has_verdict = True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._config.option.collectonly or session.exitstatus != pytest.ExitCode.OK:
            return
        if self._selection.shard:
            self._remark = "a shard has no verdict, so nothing was gated. Join the shards with `abgate report --gate`."
        elif self._selection.is_rerun:
            self._remark = "a rerun of single pairs has no verdict, so nothing was gated."
        elif not self._has_verdict:
            self._remark = "the leg reached no verdict, so the gate fails. Check the paths, -k, -m and addopts."
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._remark:
            terminalreporter.write_line(f"--leg-gate: {self._remark}", yellow=True)
