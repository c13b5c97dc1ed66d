"""`abgate doctor NAME` runs every check of a leg that needs no GPU time, and prints the result of each."""

import argparse
import asyncio
import contextlib
import datetime
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pytest_abgate.arms.engines.vllm_install import kernel_warnings
from pytest_abgate.cli import leg
from pytest_abgate.cli.output import say
from pytest_abgate.errors import InputError
from pytest_abgate.host import nvml
from pytest_abgate.resolve import launches
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.manifest import notices
from pytest_abgate.resolve.paid_models import prices_of, retirement_warnings
from pytest_abgate.run.players import GuardedPlayer, player_context
from pytest_abgate.run.preflight import Check, Preflight
from pytest_abgate.run.simulators import Simulators
from pytest_abgate.suites.protocol import Task
from pytest_abgate.tap.client import Client


def run(arguments: argparse.Namespace) -> int:
    resolved = leg.load(arguments)
    if any(resolved.plans[role].gpus for role in resolved.roles) and nvml.devices() is None:
        say("note  No NVIDIA driver answers here, so the leg's GPU numbers are taken on trust.")
    for warning in dict.fromkeys(_kernel_warnings(resolved)):
        say(f"warn  {warning}")
    checks = leg.run_until_signal(_examine(resolved))
    for check in checks:
        for problem in check.problems or [""]:
            line = f"FAIL  {check.name}: {problem}" if problem else f"ok    {check.name}"
            say(resolved.secrets.redact(line))
    count = sum(len(check.problems) for check in checks)
    say(f"{resolved.leg.name}: {count} problem(s)" if count else f"{resolved.leg.name} is ready to run")
    return int(count > 0)


def _kernel_warnings(resolved: ResolvedLeg) -> Iterator[str]:
    for role in resolved.roles:
        if resolved.plans[role].gpus:
            for step in launches.preview(resolved, role).steps:
                if program := launches.installed(resolved, role, step):
                    yield from kernel_warnings(step, program)


def _cost_checks(resolved: ResolvedLeg) -> list[Check]:
    try:
        prices_of(resolved)
    except InputError as error:
        return [Check("max_cost", [str(error)])]
    return [] if resolved.leg.max_cost is None else [Check("max_cost", [])]


async def _examine(resolved: ResolvedLeg) -> list[Check]:
    async with contextlib.AsyncExitStack() as cleanup:
        logs = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="abgate-doctor-")))
        client = Client(resolved.secrets)
        simulators = Simulators(resolved, client, logs)
        cleanup.push_async_callback(client.close)
        cleanup.push_async_callback(simulators.close)
        preflight = Preflight(resolved, client, simulators, Path.cwd(), lambda note: None, starts_nothing=True)
        try:
            tasks = [resolved.tasks.by_key[key.task_key] for key in resolved.tasks.pairs for _ in resolved.roles]
        except InputError as error:
            # Without tasks, the user simulator is still worth a call.
            placeholders = [Task("", "", parties=("user",))] if resolved.scripting.simulators["user"] else []
            checks = await preflight.run(resolved.started, placeholders, ())
            return [*checks, Check("harness", [str(error)])]
        for notice in await asyncio.to_thread(lambda: list(notices(resolved, resolved.tasks.catalog.tasks))):
            say(f"note  {notice}")
        if not resolved.players:
            return await preflight.run(resolved.started, (), ())
        for warning in retirement_warnings(resolved, datetime.date.today()):
            say(f"warn  {warning}")
        player = GuardedPlayer(resolved, player_context(resolved, "candidate", resolved.tasks.pairs, logs))
        cleanup.push_async_callback(player.stop)
        return [*await preflight.run(resolved.started, tasks, [player]), *_cost_checks(resolved)]
