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
from pytest_abgate.legs.file import read_legs
from pytest_abgate.run.racing import first_error
from pytest_abgate.run.registry import load_registry
from pytest_abgate.run.setup import Choice, Setup

Result = TypeVar("Result")


def choice(arguments: argparse.Namespace, name: str) -> Choice:
    file = Path(os.path.abspath(os.path.expanduser(arguments.legs_file)))
    return Choice(file, name, tuple(arguments.leg_set), arguments.leg_smoke, arguments.leg_scripted)


def load(arguments: argparse.Namespace) -> Setup:
    return Setup.load(choice(arguments, arguments.name))


def load_all(arguments: argparse.Namespace, words: Sequence[str]) -> list[Setup]:
    """The legs that these words name, or all of the file's."""
    chosen = choice(arguments, "")
    legs, registry = read_legs(chosen.file, chosen.label), load_registry(chosen.file)
    try:
        names = legs.named(words) or legs.tables
    except InputError as error:
        raise InputError(f"{chosen.label}: {error}") from None
    return [Setup(dataclasses.replace(chosen, name=name), registry) for name in names]


def run_until_signal(work: Coroutine[Any, Any, Result]) -> Result:
    """Ctrl-C and SIGTERM cancel the work, so that it stops what it started, and then raise KeyboardInterrupt."""

    async def main() -> Result:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await task

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    except ExceptionGroup as group:
        raise first_error(group) from None
