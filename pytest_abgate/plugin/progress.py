"""Shows a run's progress while pytest waits: a line that updates on a terminal, and a line now and then in a log."""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Generator, Mapping

import pytest

from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.records import Role
from pytest_abgate.report.text import duration, one_line
from pytest_abgate.run.progress import ArmProgress, Progress

_FIRST_LINE_SECONDS, _LINE_SECONDS = 5.0, 30.0


class ProgressPrinter:
    """A plugin that prints a run's progress and notes from a thread of its own."""

    def __init__(self, terminal: pytest.TerminalReporter, plan: LegPlan, progress: Progress) -> None:
        self._terminal = terminal
        self._writer = terminal.config.get_terminal_writer()
        self._progress = progress
        self._names = {role: arm.name for role, arm in plan.leg.arms.items()}
        self._redact: Callable[[str], str] = plan.secrets.redact
        self._live = bool(terminal.isatty()) and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"
        self._started = time.monotonic()
        self._screen_lock = threading.RLock()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._tick, name="abgate-progress", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _tick(self) -> None:
        due, shown_phases = _FIRST_LINE_SECONDS, ""
        # A closed terminal must not end the run.
        with contextlib.suppress(OSError, ValueError):
            while not self._stopped.wait(0.25):
                self._print_notes()
                elapsed = time.monotonic() - self._started
                line = one_line(_progress_line(self._progress, self._names, elapsed))
                # The first estimate of each arm's half is worth a line of its own.
                phases = shown_phases
                if self._progress.seconds_left() is not None:
                    phases = str([arm.phase for arm in self._progress.arms.values()])
                if self._live:
                    self._show_live_line(line)
                elif elapsed >= due or phases != shown_phases:
                    due, shown_phases = elapsed + _LINE_SECONDS, phases
                    self._print_line(line)
            self._print_notes()
            self._clear_live_line()

    def _print_notes(self) -> None:
        while not self._progress.notes.empty():
            self._print_line(one_line(self._redact(self._progress.notes.get())))

    def _print_line(self, text: str) -> None:
        with self._screen_lock:
            self._clear_live_line()
            self._terminal.ensure_newline()
            line_break = "\n" if self._writer.width_of_current_line else ""
            self._writer.write(f"{line_break}abgate: {text}\n", flush=True)

    def _show_live_line(self, text: str) -> None:
        """Write the text on the row under pytest's dots, and put the cursor back after the dots."""
        with self._screen_lock:
            column = self._writer.width_of_current_line + 1
            self._write_raw(f"\n\x1b[K{text[: shutil.get_terminal_size().columns - 1]}\x1b[A\x1b[{column}G")

    def _clear_live_line(self) -> None:
        if self._live:
            self._write_raw("\x1b[J")

    def _write_raw(self, text: str) -> None:
        self._writer.write_raw(text, flush=True)

    @contextlib.contextmanager
    def _yielding_screen(self) -> Generator[None, None, None]:
        """Clear the live line, and keep our thread off the terminal while pytest writes to it."""
        with self._screen_lock:
            self._clear_live_line()
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(self) -> Generator[None, None, None]:
        with self._yielding_screen():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self) -> Generator[None, None, None]:
        with self._yielding_screen():
            return (yield)


def _arm_text(arm: ArmProgress) -> str:
    if arm.phase == "episodes":
        return f"{arm.done}/{arm.total} done, {arm.in_flight} in flight"
    return f"replay {arm.done}/{arm.total}" if arm.phase == "replay" else arm.phase


def _progress_line(progress: Progress, names: Mapping[Role, str], elapsed: float) -> str:
    if progress.phase:
        return f"[{duration(elapsed)}] {progress.phase}"
    parts = [f"{names[role]} {_arm_text(arm)}" for role, arm in progress.arms.items()]
    if (left := progress.seconds_left()) is not None:
        parts.append(f"about {duration(left)} left")
    return f"[{duration(elapsed)}] {'; '.join(parts)}"
