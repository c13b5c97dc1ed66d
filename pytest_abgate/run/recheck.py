"""Replays a saved run's requests on a leg's arms as they are now."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from pytest_abgate.diagnose import replay
from pytest_abgate.errors import InputError
from pytest_abgate.records import ROLES, Exchange, PairKey, Replayed, Role, Sample
from pytest_abgate.run import held
from pytest_abgate.run.arms_alone import claimed_fleet
from pytest_abgate.run.racing import first_of
from pytest_abgate.run.replayer import Replayer
from pytest_abgate.run.setup import Setup
from pytest_abgate.store.folder import RunFolder


async def recheck(
    setup: Setup, saved: RunFolder, logs: Callable[[], Path], note: Callable[[str], None]
) -> list[tuple[Replayed, Replayed]]:
    """The control's and the candidate's answer to each request. The saved run is only read."""
    if setup.suite.exact:
        raise InputError(f"replay does not apply to the {setup.leg.suite} suite. Run the leg again, which is as quick.")
    if setup.leg.baseline is None:
        raise InputError("replay needs a baseline as its control, and this leg has none.")
    recorded = {key: episode for (role, key), episode in saved.episodes().items() if role == "baseline"}
    samples = replay.draw(recorded.values(), setup.leg.replay_turns)
    if not samples:
        reason = f"{saved.path} has no scored baseline episode" if setup.leg.replay_turns else "replay_turns is 0"
        raise InputError(f"there is nothing to replay: {reason}.")
    answers: dict[tuple[Role, Sample], Replayed] = {}

    def wire_of(key: PairKey) -> list[Exchange]:
        return saved.wire(recorded[key])

    async def answered(replayed: Replayed) -> None:
        answers[replayed.arm, replayed.sample] = replayed

    attached, notice = held.find(setup)
    note(notice or f"replaying {len(samples)} requests on both arms")
    async with claimed_fleet(setup, ROLES, logs(), note, attached) as (fleet, client):

        async def serve(role: Role) -> None:
            arm = await fleet.start(role)
            await first_of(fleet.watch(role), Replayer(setup, client, role, arm.health, wire_of, answered).run(samples))
            await fleet.stop(role)

        async with asyncio.TaskGroup() as group:
            for role in ROLES:
                serving = group.create_task(serve(role))
                if setup.leg.mode == "sequential":
                    await serving
    return [(answers["baseline", sample], answers["candidate", sample]) for sample in samples]
