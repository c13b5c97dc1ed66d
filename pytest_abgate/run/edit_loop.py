"""Keeps the arms of `abgate up` on offer, and restarts a gateway whenever it has been rebuilt."""

import asyncio
import fcntl
from collections.abc import Callable
from typing import IO

from pytest_abgate.errors import RunError
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.run.concurrency import first_of
from pytest_abgate.run.held_arms import Builds, HeldArms
from pytest_abgate.run.pool import ArmPool

_POLL_SECONDS = 1.0


class EditLoop:
    """The running arms of one leg. They stay up until one dies, and a build that cannot start ends nothing."""

    def __init__(self, resolved: ResolvedLeg, pool: ArmPool, held: HeldArms, say: Callable[[str], None]) -> None:
        self._resolved = resolved
        self._pool = pool
        self._held = held
        self._say = say
        self._running = dict(held.gateways)
        """The builds of the gateways that are up."""

    async def run(self) -> None:
        while True:
            roles = [] if self._held.broken else self._resolved.live_players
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
            builds = await asyncio.to_thread(self._held.wanted_gateways, self._resolved)
            if builds == last != self._held.gateways and (lock := self._held.lock(fcntl.LOCK_EX)):
                return builds, lock
            last = builds

    async def _restart(self, builds: Builds) -> None:
        arms, broken = dict(self._held.arms), None
        for role in self._resolved.live_players:
            if builds.get(role) == self._running.get(role):
                continue
            title = self._resolved.leg.title(role)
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
        self._held.announce(self._resolved)
