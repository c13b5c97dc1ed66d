"""The clock of a run's event loop."""

import contextlib

import pytest

from pytest_abgate.host.event_loop import PausingLoop


def test_the_clock_follows_the_time_that_the_process_runs_and_leaves_a_pause_out(monkeypatch):
    now = 1000.0
    monkeypatch.setattr("time.monotonic", lambda: now)
    with contextlib.closing(PausingLoop()) as loop:
        started = loop.time()
        for step in [0.1] * 10 + [3600] + [0.1] * 9:
            now += step
            elapsed = loop.time() - started

    assert elapsed == pytest.approx(2.0)
