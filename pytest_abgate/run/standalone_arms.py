"""A leg's arms without its episodes, for the commands that only need them up."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection
from pathlib import Path

from pytest_abgate.records import Role
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.paid_models import billed_models, prices_of
from pytest_abgate.run.held_arms import HeldArms
from pytest_abgate.run.pool import ArmPool
from pytest_abgate.run.preflight import Preflight, require_passed
from pytest_abgate.run.simulators import Simulators
from pytest_abgate.tap.budget import Budget
from pytest_abgate.tap.client import Client


@contextlib.asynccontextmanager
async def reserved_pool(
    resolved: ResolvedLeg,
    roles: Collection[Role],
    logs: Path,
    note: Callable[[str], None],
    held: HeldArms | None = None,
) -> AsyncIterator[tuple[ArmPool, Client]]:
    """Give a pool that has passed its checks and has its weights and GPUs. Its arms are stopped on the way out."""
    client = Client(resolved.secrets)
    if any(billed_models(resolved, role) for role in roles):
        client.budget = Budget(prices_of(resolved), (), lambda charge: None)
    pool = ArmPool(resolved, client, logs, note, held)
    try:
        preflight = Preflight(resolved, client, Simulators(resolved, client, logs), logs, lambda problem: None)
        require_passed(await preflight.run(() if held else roles, (), ()))
        await pool.fetch_weights(roles)
        await pool.reserve(roles)
        yield pool, client
    finally:
        await asyncio.shield(pool.close())
        await client.close()
