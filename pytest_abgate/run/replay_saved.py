"""Replays a saved run's requests on a leg's arms as they are now."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.judge import replay
from pytest_abgate.records import ROLES, Exchange, PairKey, Replayed, Role, Sample
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.run import held_arms
from pytest_abgate.run.concurrency import first_of
from pytest_abgate.run.replayer import Replayer
from pytest_abgate.run.standalone_arms import reserved_pool
from pytest_abgate.store.folder import RunFolder


async def replay_saved(
    resolved: ResolvedLeg, saved: RunFolder, logs: Callable[[], Path], note: Callable[[str], None]
) -> list[tuple[Replayed, Replayed]]:
    """Return the baseline's and the candidate's answer to each sampled request. The saved run is only read."""
    if resolved.suite.always_scripted:
        raise InputError(
            f"replay does not apply to the {resolved.leg.suite} suite. Run the leg again, which is as quick."
        )
    if resolved.leg.baseline is None:
        raise InputError("replay needs a baseline as its control, and this leg has none.")
    if resolved.tokens.idle:
        raise InputError("replay needs both arms to serve the model. Add --set mode=concurrent, or use --leg-from.")
    if not saved.manifest().rules.tapped:
        raise InputError(
            f"there is nothing to replay: the calls of {saved.path} did not pass the tap, so none is on record."
        )
    episodes = [episode for episode in saved.episodes().values() if episode.arm == "baseline"]
    recorded = {episode.key: episode for episode in episodes if saved.wire(episode)}
    if len(recorded) < len(episodes):
        note(f"{len(episodes) - len(recorded)} episode(s) have no readable recording, and are left out")
    samples = replay.draw(recorded.values(), resolved.leg.replay_turns)
    if not samples:
        reason = (
            f"{saved.path} has no scored baseline episode on record"
            if resolved.leg.replay_turns
            else "replay_turns is 0"
        )
        raise InputError(f"there is nothing to replay: {reason}.")
    answers: dict[tuple[Role, Sample], Replayed] = {}

    def wire_of(key: PairKey) -> list[Exchange]:
        return saved.wire(recorded[key]) or []

    async def answered(replayed: Replayed) -> None:
        answers[replayed.arm, replayed.sample] = replayed

    attached = await held_arms.attach(resolved, note)
    note(f"replaying {len(samples)} requests on both arms")
    async with reserved_pool(resolved, ROLES, logs(), note, attached) as (pool, client):

        async def serve(role: Role) -> None:
            arm = await pool.start(role)
            await first_of(
                pool.watch(role), Replayer(resolved, client, role, arm.health, wire_of, answered).run(samples)
            )
            await pool.stop(role)

        async with asyncio.TaskGroup() as group:
            for role in ROLES:
                serving = group.create_task(serve(role))
                if resolved.leg.mode == "sequential":
                    await serving
    return [(answers["baseline", sample], answers["candidate", sample]) for sample in samples]
