"""`abgate up NAME` starts a leg's arms and holds them in the foreground, for pytest runs to attach to."""

import argparse
import asyncio
import contextlib
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import say
from pytest_abgate.errors import AbgateError, InputError
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.run import held_arms
from pytest_abgate.run.edit_loop import EditLoop
from pytest_abgate.run.players import GuardedPlayer, player_context
from pytest_abgate.run.standalone_arms import reserved_pool
from pytest_abgate.store.writer import RUNS, new_folder


def run(arguments: argparse.Namespace) -> int:
    resolved = leg.load(arguments)
    if not resolved.live_players:
        with resolved.request.placing_errors():
            raise InputError("it checks a recording, so it has no arm that could answer a request of yours.")
    uses_gpus = any(resolved.plans[role].gpus for role in resolved.roles)
    if resolved.leg.baseline and resolved.leg.mode == "sequential" and uses_gpus:
        with resolved.request.placing_errors():
            raise InputError("it is sequential, so both arms cannot be up at once. Try --set mode=concurrent.")
    if already := held_arms.find(resolved)[0]:
        raise InputError(f"these arms are already up, held by pid {already.owner.pid}.")
    try:
        leg.run_until_signal(_hold(resolved, new_folder(Path.cwd() / RUNS / resolved.leg.name / "up")))
    except KeyboardInterrupt:
        say("stopped")
    return 0


async def _start_shared_worker(resolved: ResolvedLeg, logs: Path, cleanup: contextlib.AsyncExitStack) -> None:
    """Start a harness worker that runs can share.

    The arms are worth holding without it, so a harness that cannot start is left for a run to report.
    """
    with contextlib.suppress(AbgateError):
        player = GuardedPlayer(resolved, player_context(resolved, "candidate", (), logs, hold=True))
        cleanup.push_async_callback(player.stop)
        await player.start()


async def _hold(resolved: ResolvedLeg, logs: Path) -> None:
    say(f"logs: {logs}")
    held = held_arms.HeldArms.about_to_start(resolved)
    async with (
        reserved_pool(resolved, resolved.live_players, logs, say) as (pool, _),
        contextlib.AsyncExitStack() as cleanup,
    ):
        async with asyncio.TaskGroup() as group:
            if resolved.suite.shares_worker:
                group.create_task(_start_shared_worker(resolved, logs, cleanup))
            starting = {role: group.create_task(pool.start(role)) for role in resolved.live_players}
        urls = {role: task.result().launch.url for role, task in starting.items()}
        described = {role: await pool.describe(role) for role in resolved.live_players}
        unhashed = tuple(held_arms.unhashed_gateways(resolved, urls))
        held = held.model_copy(
            update={"urls": urls, "arms": described, "mailboxes": pool.mailboxes, "unhashed": unhashed}
        )
        cleanup.callback(held.withdraw)
        held.announce(resolved)
        for role, url in urls.items():
            say(f"{resolved.leg.title(role)} is ready at {url}")
        say(f"`pytest --leg {resolved.leg.name}` with the same arm settings now attaches. Ctrl-C stops both arms.")
        await EditLoop(resolved, pool, held, say).run()
