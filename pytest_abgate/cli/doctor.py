"""`abgate doctor NAME` runs every check of a leg that needs no GPU time, and prints the result of each."""

import argparse
import asyncio
import contextlib
import datetime
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import say
from pytest_abgate.errors import InputError, counted
from pytest_abgate.host import nvml
from pytest_abgate.plan import launches
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.manifest import notices
from pytest_abgate.plan.paid_models import prices_of, retirement_warnings
from pytest_abgate.run.players import GuardedPlayer, Simulators, player_context
from pytest_abgate.run.preflight import Check, Preflight
from pytest_abgate.stacks.engines import engine_of
from pytest_abgate.suites.protocol import Task
from pytest_abgate.tap.client import Client


def run_doctor(arguments: argparse.Namespace) -> int:
    plan = leg.load(arguments)
    if any(plan.arms[role].gpus for role in plan.roles) and nvml.devices() is None:
        say("note  No NVIDIA driver answers here, so the leg's GPU numbers are taken on trust.")
    for warning in dict.fromkeys(_gpu_warnings(plan)):
        say(f"warn  {warning}")
    checks = leg.run_until_signal(_examine(plan))
    for check in checks:
        for problem in check.problems or [""]:
            line = f"FAIL  {check.name}: {problem}" if problem else f"ok    {check.name}"
            say(plan.secrets.redact(line))
    count = sum(len(check.problems) for check in checks)
    say(f"{plan.leg.name}: {counted(count, 'problem')}" if count else f"{plan.leg.name} is ready to run")
    return int(count > 0)


def _gpu_warnings(plan: LegPlan) -> Iterator[str]:
    for role in plan.roles:
        if plan.arms[role].gpus:
            for step in launches.preview(plan, role).steps:
                engine, program = engine_of(step), launches.installed(plan, role, step)
                if engine and program:
                    yield from engine.gpu_warnings(step, program)


def _cost_checks(plan: LegPlan) -> list[Check]:
    try:
        prices_of(plan)
    except InputError as error:
        return [Check("max_cost", [str(error)])]
    return [] if plan.leg.max_cost is None else [Check("max_cost", [])]


async def _examine(plan: LegPlan) -> list[Check]:
    async with contextlib.AsyncExitStack() as cleanup:
        logs = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="abgate-doctor-")))
        client = Client(plan.secrets)
        simulators = Simulators(plan, client, logs)
        cleanup.push_async_callback(client.close)
        cleanup.push_async_callback(simulators.close)
        preflight = Preflight(plan, client, simulators, Path.cwd(), lambda note: None, starts_nothing=True)
        try:
            tasks = [plan.tasks.by_key[key.task_key] for key in plan.tasks.pairs for _ in plan.roles]
        except InputError as error:
            # Without tasks, the user simulator is still worth a call.
            placeholders = [Task("", "", parties=("user",))] if plan.scripting.simulators["user"] else []
            checks = await preflight.run(plan.started, placeholders, ())
            return [*checks, Check("harness", [str(error)])]
        for notice in await asyncio.to_thread(lambda: list(notices(plan, plan.tasks.catalog.tasks))):
            say(f"note  {notice}")
        if not plan.players:
            return await preflight.run(plan.started, (), ())
        for warning in retirement_warnings(plan, datetime.date.today()):
            say(f"warn  {warning}")
        player = GuardedPlayer(plan, player_context(plan, "candidate", plan.tasks.pairs, logs))
        cleanup.push_async_callback(player.stop)
        return [*await preflight.run(plan.started, tasks, [player]), *_cost_checks(plan)]
