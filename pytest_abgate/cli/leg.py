"""What the subcommands that take a leg have in common."""

import argparse
import asyncio
import dataclasses
import os
import signal
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pytest_abgate.errors import InputError
from pytest_abgate.host.event_loop import PausingLoop, first_error
from pytest_abgate.legs.file import read_legs
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.registry import load_registry
from pytest_abgate.plan.request import LegRequest

Result = TypeVar("Result")


def request(arguments: argparse.Namespace, name: str) -> LegRequest:
    file = Path(os.path.abspath(os.path.expanduser(arguments.legs_file)))
    return LegRequest(file, name, tuple(arguments.leg_set), arguments.leg_smoke, arguments.leg_scripted)


def load(arguments: argparse.Namespace) -> LegPlan:
    return LegPlan.load(request(arguments, arguments.name))


def load_for_cases(requested: LegRequest) -> LegPlan:
    """Resolve any leg as a conformance leg, whose arms are up together over the scripted model."""
    overrides = (
        *requested.overrides,
        "suite=conformance",
        "mode=concurrent",
        "record_tokens=false",
        "cross_check=false",
    )
    return LegPlan.load(dataclasses.replace(requested, overrides=overrides))


def load_all(arguments: argparse.Namespace, words: Sequence[str]) -> list[LegPlan]:
    """Resolve the legs that these names, matrices or patterns stand for. Without any, resolve all of the file's."""
    requested = request(arguments, "")
    legs, registry = read_legs(requested.file, requested.label), load_registry(requested.file)
    try:
        names = legs.named(words) or legs.tables
    except InputError as error:
        raise InputError(f"{requested.label}: {error}") from None
    return [LegPlan.of(dataclasses.replace(requested, name=name), registry) for name in names]


def run_until_signal(work: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine to its end, or until Ctrl-C or SIGTERM.

    A signal cancels the work, so that it stops what it started, and then raises `KeyboardInterrupt`.
    """

    async def main() -> Result:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await task

    try:
        with asyncio.Runner(loop_factory=PausingLoop) as runner:
            return runner.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    except ExceptionGroup as group:
        raise first_error(group) from None
