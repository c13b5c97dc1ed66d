"""Runs a leg in the process that the user started, which owns the arms and reports the pairs, under xdist too."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from pytest_abgate.errors import counted
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.manifest import describe_run
from pytest_abgate.plugin.fixture_values import LocalRunAccess, needs_of
from pytest_abgate.plugin.internals import is_controller, tear_down_everything, typed_options
from pytest_abgate.plugin.nodes import LegItem, PairItem, PairQueue, free_passed_pairs
from pytest_abgate.plugin.progress import ProgressPrinter
from pytest_abgate.plugin.selection import Gate, Selection, leg_dir, usage_errors
from pytest_abgate.plugin.session_end import SessionEnd, signals_held, signals_interrupting
from pytest_abgate.plugin.workers import CrashGuard, RunAccessServer
from pytest_abgate.report.files import withdraw_reports, write_interim_reports
from pytest_abgate.report.outcomes import of_verdict
from pytest_abgate.run.background import BackgroundRun
from pytest_abgate.run.opening import open_run

_FREE_EVERY = 5_000
"""The number of pairs after which those that passed are freed. A smaller leg keeps all its items."""


class LegSession:
    """A plugin that starts the run in the background, and takes over pytest's loop to report pairs as they finish."""

    def __init__(self, config: pytest.Config, plan: LegPlan, selection: Selection) -> None:
        self.access = LocalRunAccess()
        self._config = config
        self._plan = plan
        self._selection = selection
        self._end = SessionEnd(config, plan, selection, self.access)
        config.pluginmanager.register(self._end, "abgate-session-end")
        if config.option.leg_gate:
            config.pluginmanager.register(Gate(config, selection), "abgate-gate")
        self._cleanup = contextlib.ExitStack()
        config.add_cleanup(self._cleanup.close)
        self._session: pytest.Session | None = None
        self._server: RunAccessServer | None = None
        self._pairs: PairQueue | None = None
        self._verdict_due = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        if is_controller(self._config):
            self._server = RunAccessServer(self.access)
            self._config.pluginmanager.register(self._server, "abgate-run-access")

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        if self._server:
            session.perform_collect()  # xdist's controller collects nothing by itself.
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        option, items = self._config.option, session.items
        if session.testsfailed and not option.continue_on_collection_errors:
            raise session.Interrupted(f"{counted(session.testsfailed, 'error')} during collection")
        if option.collectonly or option.setuponly:
            session.items = [] if option.setuponly else items
            return (yield)
        user_tests = [item for item in items if not isinstance(item, LegItem)]
        self._cleanup.enter_context(signals_interrupting())
        self._start([item for item in items if isinstance(item, PairItem)], user_tests)
        try:
            # pytest's own loop is left nothing to do, and xdist's only the users' tests.
            session.items = []
            try:
                result = yield
            finally:
                session.items, session.testscollected = items, len(items)
            self._run_items(session, [] if self._server else user_tests)
        except KeyboardInterrupt as caught:
            self._cleanup.enter_context(signals_held())
            interrupt = caught
        else:
            return result
        # Inside `except`, pytest would print the interrupt above each failure, as if it were a part of it.
        self._on_interrupt(session, interrupt)
        raise interrupt

    def _start(self, pairs: Sequence[PairItem], user_tests: Sequence[pytest.Item]) -> None:
        """Open the run's folder and start the run, if any pair is selected or any test needs an arm."""
        config, plan = self._config, self._plan
        sequential = plan.leg.mode == "sequential"
        needs = {item.nodeid: needs_of(item) for item in user_tests}
        possible = {name: each for name, each in needs.items() if not each.conflict(plan)}
        users = {role: [name for name, each in possible.items() if role in each.arms] for role in plan.live_players}
        if pairs or any(users.values()):
            chosen = {item.key for item in pairs}
            self._verdict_due = self._selection.judged and bool(pairs)
            with usage_errors():
                manifest = describe_run(
                    plan,
                    [key for key in plan.tasks.pairs if key in chosen],
                    judged=self._verdict_due,
                    shard=self._selection.shard,
                    # A timeout in the ini file or in addopts is meant for unit tests.
                    episode_timeout=getattr(typed_options(config), "timeout", None) or None,
                )
                cwd, typed = config.invocation_params.dir, list(map(str, config.invocation_params.args))
                writer = open_run(plan, manifest, cwd, leg_dir(config), resume=config.option.leg_resume, typed=typed)
                self._cleanup.callback(writer.close)
                if config.option.leg_resume:
                    withdraw_reports(writer, gate=config.option.leg_gate)
                interim = functools.partial(write_interim_reports, writer, gate=config.option.leg_gate)
                run = self.access.run = BackgroundRun(plan, writer, users, interim)
            self._pairs = PairQueue(pairs, run, self.access)
            for line in (f"writing to {writer.path}", *manifest.notices):
                run.progress.notes.put(line)
            if terminal := config.pluginmanager.get_plugin("terminalreporter"):
                self._end.progress_printer = ProgressPrinter(terminal, plan, run.progress)
                config.pluginmanager.register(self._end.progress_printer, "abgate-progress")
            if self._server and sequential:
                config.pluginmanager.register(CrashGuard(lambda: run.release("baseline")), "abgate-crashes")
            run.start()
        if self._server:
            self._server.start()

    def _run_items(self, session: pytest.Session, user_tests: Sequence[pytest.Item]) -> None:
        """Run the users' tests, the pairs as they finish, the verdict, and last the tests that read the summary."""
        late = [item for item in user_tests if needs_of(item).summary]
        early = user_tests[: len(user_tests) - len(late)]
        # Which pair is next is not known yet. Any item of the leg keeps the users' session fixtures alive.
        anchor = self._selection.verdict if self._pairs and self._pairs.waiting else None
        after_leg = late[0] if late else None
        for item, following in itertools.zip_longest(early, early[1:], fillvalue=anchor or after_leg):
            self._run_item(session, item, following)
        if anchor and self._pairs:
            for number, pair in enumerate(self._pairs, start=1):
                self._run_item(session, pair, anchor if self._pairs.waiting or self._verdict_due else after_leg)
                if number % _FREE_EVERY == 0:
                    free_passed_pairs(session)
            if self._verdict_due:
                self._run_item(session, self._verdict_with_outcome(), after_leg)
        for item, following in itertools.zip_longest(late, late[1:]):
            self._run_item(session, item, following)

    def _verdict_with_outcome(self) -> pytest.Item:
        assert self._selection.verdict is not None
        self._selection.verdict.tell(of_verdict(self.access.summary(), gate=self._config.option.leg_gate))
        self._verdict_due = False
        return self._selection.verdict

    def _run_item(self, session: pytest.Session, item: Any, following: pytest.Item | None) -> None:
        self._config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)

    def _on_interrupt(self, session: pytest.Session, interrupt: KeyboardInterrupt) -> None:
        """Report what had finished, and the verdict, so that the junit of half a run does not read as a pass."""
        run = self.access.run
        if not run or session.shouldfail or session.shouldstop:
            return
        signal_name = interrupt.args[0] if interrupt.args else "Ctrl-C"
        run.interrupt(f"interrupted by {signal_name}; finish it with --leg-resume")
        run.wait_until_settled()
        # A test that the interrupt cut short has not been torn down.
        tear_down_everything(session)
        if self._pairs:
            for item in self._pairs.scored():
                self._config.hook.pytest_runtest_protocol(item=item, nextitem=self._selection.verdict)
        if self._verdict_due:
            self._config.hook.pytest_runtest_protocol(item=self._verdict_with_outcome(), nextitem=None)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if run := self.access.run:
            # xdist reports the test of a crashed worker once, in no known phase.
            if report.when not in ("setup", "call"):
                run.done(report.nodeid)
            # Workers that wait for an arm or the summary would otherwise keep -x from ending the session.
            if self._session and (reason := self._session.shouldfail or self._session.shouldstop):
                run.interrupt(f"pytest stopped the session ({reason}); finish it with --leg-resume")
