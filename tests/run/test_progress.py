"""What a run says while it is under way."""

import asyncio
import contextlib

import pytest

from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import LegRequest
from pytest_abgate.run.progress import ArmProgress, Progress
from pytest_abgate.run.standalone import reserved_pool
from tests.support.setups import REGISTRY
from tests.support.site import toml


def test_the_time_left_counts_the_episodes_in_flight(monkeypatch):
    clock, arm = [0.0], ArmProgress()
    monkeypatch.setattr("pytest_abgate.run.progress.time.monotonic", lambda: clock[0])
    arm.begin("episodes", 32, 0)
    with contextlib.ExitStack() as in_flight:
        for _ in range(15):
            in_flight.enter_context(arm.playing())
        with arm.playing():
            clock[0] = 240
        arm.done += 1

        # Two rounds of 16 episodes take 4 minutes each, and the first is nearly over.
        assert Progress({"candidate": arm}).seconds_left() == pytest.approx(240, rel=0.25)


def test_a_slow_start_quotes_its_log(tmp_path, in_process, monkeypatch):
    monkeypatch.setattr("pytest_abgate.run.pool._SIGN_OF_LIFE_SECONDS", 0.02)
    slow = {"kind": "command", "command": ["sh", "-c", "echo Loading shard 3; sleep 600"]}
    (tmp_path / "legs.toml").write_text(f'[[leg]]\nname = "a"\nmodel = "m"\nmin_score = 0\ncandidate = {toml(slow)}')
    plan = LegPlan.of(LegRequest(tmp_path / "legs.toml", "a"), REGISTRY)

    async def first_sign():
        notes = asyncio.Queue()
        async with reserved_pool(plan, ["candidate"], tmp_path, notes.put_nowait) as (pool, _):
            starting = asyncio.create_task(pool.start("candidate"))
            while "its log says" not in (note := await notes.get()):
                pass
            starting.cancel()
            return note

    assert asyncio.run(first_sign()) == "candidate (command) is still starting; its log says: Loading shard 3"
