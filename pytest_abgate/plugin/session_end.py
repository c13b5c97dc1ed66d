"""How a session ends, by itself or by a signal: stop the arms, write the reports, and print the summary."""

import contextlib
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from types import FrameType
from typing import NoReturn

import pytest

from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plugin.fixture_values import LocalRunAccess
from pytest_abgate.plugin.nodes import PairItem
from pytest_abgate.plugin.progress import ProgressPrinter
from pytest_abgate.plugin.report_files import ReportFiles
from pytest_abgate.plugin.selection import Selection
from pytest_abgate.report import html, markdown, terminal
from pytest_abgate.report.content import content_of
from pytest_abgate.report.files import write_summaries
from pytest_abgate.report.markdown import annotations, publish_on_github
from pytest_abgate.report.text import one_line
from pytest_abgate.run.background import BackgroundRun
from pytest_abgate.verdict.run_records import RunRecords
from pytest_abgate.verdict.summary import Summary

_ERRORS_SHOWN = 3
_NOT_REMARKED = ("even", "won", "scored", "exact")
"""The outcomes that a plain PASSED already says."""

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class SessionEnd:
    """A plugin that ends the run and reports it, whether the session finished, failed or was interrupted."""

    def __init__(self, config: pytest.Config, plan: LegPlan, selection: Selection, access: LocalRunAccess) -> None:
        self.progress_printer: ProgressPrinter | None = None
        self._plan = plan
        self._selection = selection
        self._access = access
        self._files = ReportFiles(config, f"abgate: {plan.leg.name}")
        config.pluginmanager.register(self._files, "abgate-pages")
        self._summary: Summary | None = None
        self._pair_ids: set[str] = set()
        self._github_commands: list[str] = []
        self._write_error: OSError | None = None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        if (run := self._access.run) is None:
            self._files.abandon()
            return (yield)
        try:
            with signals_held():
                yield from self._write_reports(run, session)
        finally:
            # The supervisors finish the job without us, so an impatient second Ctrl-C may end this wait.
            with contextlib.suppress(KeyboardInterrupt), signals_interrupting():
                run.close()
            if self.progress_printer:
                self.progress_printer.stop()

    def _write_reports(self, run: BackgroundRun, session: pytest.Session) -> Generator[None, None, None]:
        """Write the reports.

        pytest's own writers run at the yield. This does not wait for the arms to stop, which can take longer than a CI
        runner allows.
        """
        run.interrupt("the session ended")
        summary = self._summary = self._access.summary()
        if run.results.manifest.pairs:
            page = run.writer.secrets.redact(markdown.render(summary))
            self._github_commands = publish_on_github(page, annotations(summary))
        self._files.top = html.fragment(summary, run.results)
        self._files.point_at(run.writer.path)
        try:
            try:
                write_summaries(run.writer, summary, run.results)
            finally:
                yield
            self._files.finish(run.writer)
        except OSError as error:
            self._write_error = error
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        pairs = [item for item in session.items if isinstance(item, PairItem)]
        self._pair_ids = {item.nodeid for item in pairs}
        to_rerun = (item for item in pairs if run.results.pair(item.key).outcome in ("lost", "unscored"))
        self._selection.remember_failed(item.nodeid for item in to_rerun)

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """Let a pair that passed say so where both arms failed it, or the like."""
        properties = dict(report.user_properties)
        if report.when != "call" or not report.passed or "candidate_reward" not in properties:
            return None
        remark = properties.get("case", properties.get("outcome"))
        return None if remark in _NOT_REMARKED else ("passed", ".", f"PASSED ({remark})")

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_terminal_summary_briefly(self, terminalreporter: pytest.TerminalReporter) -> Generator[None, None, None]:
        """Show only a few of the pairs' errors, and count the rest. An arm that dies causes hundreds of them."""
        errors = terminalreporter.stats.get("error", [])
        hidden = [report for report in errors if report.nodeid in self._pair_ids][_ERRORS_SHOWN:]
        if not hidden:
            return (yield)
        identities = set(map(id, hidden))
        terminalreporter.stats["error"] = [report for report in errors if id(report) not in identities]
        try:
            return (yield)
        finally:
            terminalreporter.stats["error"] = errors
            terminalreporter.write_line(f"and {len(hidden)} more unscored pairs, listed in junit.xml")

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        run, summary = self._access.run, self._summary
        if summary and run and run.results.manifest.pairs:
            for command in self._github_commands:
                terminalreporter.write_line(command)
            terminalreporter.write_sep("=", one_line(content_of(summary).title))
            for text, colour in terminal.lines(summary, verbose=terminalreporter.verbosity > 0):
                markup = {colour: True, "bold": True} if colour else {}
                terminalreporter.write_line(text, **markup)
            terminalreporter.write_line(f"\nreports: {run.writer.path}")
            if not summary.verdict.resume and (
                again := _check_again_command(self._plan, run.results.records, run.writer.path)
            ):
                terminalreporter.write_line(one_line(f"to check this recording again, on a CPU: {again}"))
        if self._write_error:
            terminalreporter.write_line(f"abgate: not all reports could be written: {self._write_error}", red=True)


@contextlib.contextmanager
def _handling(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Give the three signals this handler inside the block. A signal that is ignored, as under nohup, stays so."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        for each in _SIGNALS:
            if signal.getsignal(each) != signal.SIG_IGN:
                before[each] = signal.signal(each, handler)
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _interrupt(number: int, frame: FrameType | None) -> NoReturn:
    raise KeyboardInterrupt("Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name)


def signals_interrupting() -> contextlib.AbstractContextManager[None]:
    """Make all three signals raise `KeyboardInterrupt`. Left alone, SIGTERM would skip teardown and the reports."""
    return _handling(_interrupt)


def signals_held() -> contextlib.AbstractContextManager[None]:
    """Ignore all three signals while the reports are written. A cancelled CI job gets two signals, seconds apart."""
    return _handling(lambda *_: None)


def _check_again_command(plan: LegPlan, records: RunRecords, folder: Path) -> str | None:
    """The command that puts this run's recording through the leg's frontends, or None if it would be refused."""
    episodes = [each for each in records.episodes.values() if each.reward is not None and each.unrecorded is not None]
    if not any(each.agent.calls > (each.unrecorded or 0) for each in episodes):
        return None
    unable = [role for role, arm_plan in plan.arms.items() if arm_plan.kind.cannot_play_back(arm_plan.arm)]
    if "candidate" in unable:
        return None
    overrides = [f"{role}.kind=recorded" for role in unable]
    return plan.secrets.redact(plan.request.check_command(folder, *overrides))
