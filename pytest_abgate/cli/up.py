"""`abgate up NAME`"""

import argparse
import asyncio
import contextlib
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import say
from pytest_abgate.errors import AbgateError, InputError
from pytest_abgate.run import held, launches
from pytest_abgate.run.arms_alone import claimed_fleet
from pytest_abgate.run.racing import first_of
from pytest_abgate.run.setup import Setup
from pytest_abgate.store.writer import RUNS, new_folder


def run(arguments: argparse.Namespace) -> int:
    setup = leg.load(arguments)
    if (
        setup.leg.baseline
        and setup.leg.mode == "sequential"
        and any(launches.gpus_wanted(setup, role) for role in setup.roles)
    ):
        with setup.placing_errors():
            raise InputError("it is sequential, so both arms cannot be up at once. Try --set mode=concurrent.")
    if already := held.find(setup)[0]:
        raise InputError(f"these arms are already up, held by pid {already.owner.pid}.")
    try:
        leg.run_until_signal(_hold(setup, new_folder(Path.cwd() / RUNS / setup.leg.name / "up")))
    except KeyboardInterrupt:
        say("stopped")
    return 0


async def _warm_up(setup: Setup, logs: Path, cleanup: contextlib.AsyncExitStack) -> None:
    """The arms are worth holding without it, so a harness that cannot start is left for a run to report."""
    with contextlib.suppress(AbgateError):
        player = setup.suite.player(setup.leg, setup.seat("candidate", (), logs, hold=True))
        cleanup.push_async_callback(player.stop)
        await player.start()


async def _hold(setup: Setup, logs: Path) -> None:
    say(f"logs: {logs}")
    async with claimed_fleet(setup, setup.roles, logs, say) as (fleet, _), contextlib.AsyncExitStack() as cleanup:
        async with asyncio.TaskGroup() as group:
            if setup.suite.keeps_warm:
                group.create_task(_warm_up(setup, logs, cleanup))
            starting = {role: group.create_task(fleet.start(role)) for role in setup.roles}
        urls = {role: task.result().launch.url for role, task in starting.items()}
        with held.announce(setup, urls, {role: await fleet.describe(role) for role in setup.roles}):
            for role, url in urls.items():
                say(f"{setup.leg.title(role)} is ready at {url}")
            say(f"`pytest --leg {setup.leg.name}` with the same arm settings now attaches. Ctrl-C stops both arms.")
            await first_of(*map(fleet.watch, setup.roles))
