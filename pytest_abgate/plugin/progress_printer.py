"""Shows progress while pytest waits: a line that updates on a terminal, and plain periodic lines anywhere else."""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Generator

import pytest

from pytest_abgate.plugin.progress_line import progress_line
from pytest_abgate.report.text import one_line
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.run.progress import Progress

_FIRST_LINE_SECONDS, _LINE_SECONDS = 5.0, 30.0


class ProgressPrinter:
    def __init__(self, terminal: pytest.TerminalReporter, resolved: ResolvedLeg, progress: Progress) -> None:
        self._terminal = terminal
        self._writer = terminal.config.get_terminal_writer()
        self._progress = progress
        self._names = {role: arm.name for role, arm in resolved.leg.arms.items()}
        self._redact: Callable[[str], str] = resolved.secrets.redact
        self._live = bool(terminal.isatty()) and not os.environ.get("CI") and os.environ.get("TERM") != "dumb"
        self._started = time.monotonic()
        self._screen = threading.RLock()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._tick, name="abgate-progress", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _tick(self) -> None:
        due, shown = _FIRST_LINE_SECONDS, ""
        # A closed terminal must not end the run.
        with contextlib.suppress(OSError, ValueError):
            while not self._stopped.wait(0.25):
                self._notes()
                elapsed = time.monotonic() - self._started
                line = one_line(progress_line(self._progress, self._names, elapsed))
                # The first estimate of each arm's half is worth a line of its own.
                stage = str([tally.phase for tally in self._progress.arms.values()]) if "left" in line else shown
                if self._live:
                    self._below(line)
                elif elapsed >= due or stage != shown:
                    due, shown = elapsed + _LINE_SECONDS, stage
                    self._line(line)
            self._notes()
            self._clear()

    def _notes(self) -> None:
        while not self._progress.notes.empty():
            self._line(one_line(self._redact(self._progress.notes.get())))

    def _line(self, text: str) -> None:
        with self._screen:
            self._clear()
            self._terminal.ensure_newline()
            self._writer.write("\n" * bool(self._writer.width_of_current_line) + f"abgate: {text}\n", flush=True)

    def _below(self, text: str) -> None:
        """On the row under pytest's dots, with the cursor put back after them."""
        with self._screen:
            column = self._writer.width_of_current_line + 1
            self._raw(f"\n\x1b[K{text[: shutil.get_terminal_size().columns - 1]}\x1b[A\x1b[{column}G")

    def _clear(self) -> None:
        if self._live:
            self._raw("\x1b[J")

    def _raw(self, text: str) -> None:
        self._writer.write_raw(text, flush=True)

    @contextlib.contextmanager
    def _aside(self) -> Generator[None, None, None]:
        with self._screen:
            self._clear()
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(self) -> Generator[None, None, None]:
        with self._aside():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self) -> Generator[None, None, None]:
        with self._aside():
            return (yield)
