"""A leg's arms without its episodes, for the commands that only need them up."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection
from pathlib import Path

from pytest_abgate.records import Role
from pytest_abgate.run.fleet import Fleet
from pytest_abgate.run.held import Held
from pytest_abgate.run.preflight import Preflight, require_passed
from pytest_abgate.run.setup import Setup
from pytest_abgate.run.simulators import Simulators
from pytest_abgate.tap.client import Client


@contextlib.asynccontextmanager
async def claimed_fleet(
    setup: Setup, roles: Collection[Role], logs: Path, note: Callable[[str], None], held: Held | None = None
) -> AsyncIterator[tuple[Fleet, Client]]:
    """Checked, and with its weights and GPUs. Whatever is started from it is stopped on the way out."""
    client = Client(setup.secrets)
    fleet = Fleet(setup, client, logs, note, held)
    try:
        preflight = Preflight(setup, client, Simulators(setup, client, logs), logs, lambda problem: None)
        require_passed(await preflight.run(() if held else roles, (), ()))
        await fleet.fetch_weights(roles)
        await fleet.claim(roles)
        yield fleet, client
    finally:
        await asyncio.shield(fleet.close())
        await client.close()
