"""`abgate doctor NAME`"""

import argparse
import asyncio
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pytest_abgate.arms.engines.vllm_install import kernel_warnings
from pytest_abgate.cli import leg
from pytest_abgate.cli.output import say
from pytest_abgate.errors import InputError
from pytest_abgate.host import nvml
from pytest_abgate.run import launches
from pytest_abgate.run.manifest import notices
from pytest_abgate.run.preflight import Check, Preflight
from pytest_abgate.run.setup import Setup
from pytest_abgate.run.simulators import Simulators
from pytest_abgate.suites.suite import Task
from pytest_abgate.tap.client import Client


def run(arguments: argparse.Namespace) -> int:
    setup = leg.load(arguments)
    if any(launches.gpus_wanted(setup, role) for role in setup.roles) and nvml.devices() is None:
        say("note  No NVIDIA driver answers here, so the leg's GPU numbers are taken on trust.")
    for warning in dict.fromkeys(_kernel_warnings(setup)):
        say(f"warn  {warning}")
    checks = leg.run_until_signal(_examine(setup))
    for check in checks:
        for problem in check.problems or [""]:
            say(setup.secrets.redact(f"FAIL  {check.name}: {problem}" if problem else f"ok    {check.name}"))
    count = sum(len(check.problems) for check in checks)
    say(f"{setup.leg.name}: {count} problem(s)" if count else f"{setup.leg.name} is ready to run")
    return int(count > 0)


def _kernel_warnings(setup: Setup) -> Iterator[str]:
    for role in setup.roles:
        if launches.gpus_wanted(setup, role):
            for step in launches.preview(setup, role).steps:
                if program := launches.installed(setup, role, step):
                    yield from kernel_warnings(step, program)


async def _examine(setup: Setup) -> list[Check]:
    async with contextlib.AsyncExitStack() as cleanup:
        logs = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="abgate-doctor-")))
        client = Client(setup.secrets)
        simulators = Simulators(setup, client, logs)
        cleanup.push_async_callback(client.close)
        cleanup.push_async_callback(simulators.close)
        preflight = Preflight(setup, client, simulators, Path.cwd(), lambda note: None)
        try:
            tasks = [setup.tasks[key.task_key] for key in setup.pairs for _ in setup.roles]
        except InputError as error:
            # Without tasks, the user simulator is still worth a call.
            checks = preflight.run(setup.roles, [Task("", "", parties=("user",))] * bool(setup.simulator("user")), ())
            return [*await checks, Check("harness", [str(error)])]
        for notice in await asyncio.to_thread(lambda: list(notices(setup, setup.catalog.tasks))):
            say(f"note  {notice}")
        player = setup.suite.player(setup.leg, setup.seat("candidate", setup.pairs, logs))
        cleanup.push_async_callback(player.stop)
        return await preflight.run(setup.roles, tasks, [player])
