"""A leg's arms without its episodes, for the commands that only need them up, such as `abgate up`."""

import asyncio
import contextlib
import fcntl
from collections.abc import AsyncIterator, Callable, Collection
from pathlib import Path
from typing import IO

from pytest_abgate.errors import RunError
from pytest_abgate.host.event_loop import first_of
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.paid_models import billed_models, prices_of
from pytest_abgate.records import Role
from pytest_abgate.run.held_arms import Builds, HeldArms
from pytest_abgate.run.players import Simulators
from pytest_abgate.run.pool import ArmPool
from pytest_abgate.run.preflight import Preflight, require_passed
from pytest_abgate.tap.budget import Budget
from pytest_abgate.tap.client import Client

_POLL_SECONDS = 1.0


@contextlib.asynccontextmanager
async def reserved_pool(
    plan: LegPlan,
    roles: Collection[Role],
    logs: Path,
    note: Callable[[str], None],
    held: HeldArms | None = None,
) -> AsyncIterator[tuple[ArmPool, Client]]:
    """Give a pool that has passed its checks and has its weights and GPUs. Its arms are stopped on the way out."""
    client = Client(plan.secrets)
    if any(billed_models(plan, role) for role in roles):
        client.budget = Budget(prices_of(plan), (), lambda charge: None)
    pool = ArmPool(plan, client, logs, note, held)
    try:
        preflight = Preflight(plan, client, Simulators(plan, client, logs), logs, lambda problem: None)
        require_passed(await preflight.run(() if held else roles, (), ()))
        await pool.fetch_weights(roles)
        await pool.reserve(roles)
        yield pool, client
    finally:
        await asyncio.shield(pool.close())
        await client.close()


class EditLoop:
    """The running arms of one leg. They stay up until one dies, and a build that cannot start ends nothing."""

    def __init__(self, plan: LegPlan, pool: ArmPool, held: HeldArms, say: Callable[[str], None]) -> None:
        self._plan = plan
        self._pool = pool
        self._held = held
        self._say = say
        self._running = dict(held.gateways)
        """The builds of the gateways that are up."""

    async def run(self) -> None:
        while True:
            roles = [] if self._held.broken else self._plan.live_players
            rebuilt = asyncio.create_task(self._until_rebuilt())
            await first_of(asyncio.wait_for(rebuilt, None), *map(self._pool.watch, roles))
            builds, lock = rebuilt.result()
            with lock:
                await self._restart(builds)

    async def _until_rebuilt(self) -> tuple[Builds, IO[bytes]]:
        """Wait until a gateway's new build has stopped changing, and take the lock once no run is attached."""
        last = self._held.gateways
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            builds = await asyncio.to_thread(self._held.wanted_gateways, self._plan)
            if builds == last != self._held.gateways and (lock := self._held.lock(fcntl.LOCK_EX)):
                return builds, lock
            last = builds

    async def _restart(self, builds: Builds) -> None:
        arms, broken = dict(self._held.arms), None
        for role in self._plan.live_players:
            if builds.get(role) == self._running.get(role):
                continue
            title = self._plan.leg.title(role)
            how = "may have" if role in self._held.unhashed else "has"
            self._say(f"the gateway of {title} {how} been rebuilt, so it alone is restarted")
            self._running.pop(role, None)
            try:
                await self._pool.restart_gateway(role)
            except RunError as error:
                broken = str(error)
                self._say(broken)
            else:
                self._running[role], arms[role] = builds[role], await self._pool.describe(role)
                self._say(f"{title} is ready again")
        self._held = self._held.model_copy(update={"arms": arms, "gateways": builds, "broken": broken})
        self._held.announce(self._plan)
