"""Keeps a sequential leg moving after one of xdist's workers has crashed.

xdist queues the dead worker's tests last. There, a test of the baseline stands behind tests that wait for the
candidate, which waits for the baseline's last test.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

import pytest

from pytest_abgate.plugin import xdist_internals

_STUCK_SECONDS = 60.0


class CrashGuard:
    """A plugin that puts xdist's queue back in order after a crash, and releases the baseline if the run is stuck."""

    def __init__(self, release_baseline: Callable[[], None]) -> None:
        self._release_baseline = release_baseline
        self._running: set[str] = set()
        self._last_activity = time.monotonic()

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._running.add(nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._running.discard(nodeid)
        self._last_activity = time.monotonic()

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, sched: Any) -> None:
        self.pytest_runtest_logfinish(crashitem)
        xdist_internals.restore_queue_order(sched)
        threading.Thread(target=self._release_if_stuck, daemon=True).start()

    def _release_if_stuck(self) -> None:
        """Release the baseline once no test has run for a while.

        This is for when sorting the queue came too late, or no worker was restarted. The tests that still need the
        baseline then lose it.
        """
        while self._running or time.monotonic() - self._last_activity < _STUCK_SECONDS:
            time.sleep(1)
        self._release_baseline()
