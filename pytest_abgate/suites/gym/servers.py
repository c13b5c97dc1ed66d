"""The Gym servers that we run for one arm."""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable, Mapping

from pytest_abgate.arms.logs import end_of, explained, fatal_line
from pytest_abgate.host.ports import LOOPBACK, Ports
from pytest_abgate.host.server import Server
from pytest_abgate.suites.gym.keys import GymLeg
from pytest_abgate.suites.gym.listing import worker_command, worker_environment
from pytest_abgate.suites.protocol import PlayerContext

_START_SECONDS = 600


class Servers:
    """The servers of all the domains that one arm plays, which one worker process forks."""

    def __init__(self, leg: GymLeg, context: PlayerContext, sizes: Mapping[str, int]) -> None:
        """Prepare the servers without starting them. `sizes` has the number of each domain's servers."""
        self.agents: dict[str, str] = {}
        self._leg, self._context, self._sizes = leg, context, sizes
        self._ports = Ports()
        self._server: Server | None = None
        self._starting = asyncio.Lock()
        self._ready = False

    async def start(self, is_up: Callable[[str], Awaitable[bool]]) -> None:
        """Start the servers unless they are running, and wait for them. After a crash, this starts new servers."""
        async with self._starting:
            if self._ready and self._server and not self._server.ended.done():
                return
            await self.stop()
            leg, log = self._leg, self._context.log
            ports = {domain: [self._ports.take() for _ in range(size)] for domain, size in self._sizes.items()}
            job = {"ports": ports, "config": leg.gym_config, "sampling": {"temperature": 0.0, **leg.sampling}}
            job |= {"max_steps": leg.max_steps, "max_steps_given": "max_steps" in leg.model_fields_set}
            environment = worker_environment(leg, self._context.environment) | {"ABGATE_GYM": json.dumps(job)}
            log_start = end_of(log)
            self._server = server = await Server.start(
                worker_command(leg, "serve"), environment, log, grace=0, secrets=self._context.secrets
            )
            deadline = asyncio.get_running_loop().time() + _START_SECONDS
            for port in itertools.chain.from_iterable(ports.values()):
                while not await is_up(f"http://{LOOPBACK}:{port}"):
                    if server.ended.done() or asyncio.get_running_loop().time() > deadline:
                        ending = f"was not ready within {_START_SECONDS} s"
                        if server.ended.done():
                            ending = server.ended.result()
                        await self.stop()
                        line = fatal_line(log, log_start)
                        raise explained(f"Gym {ending} as it started: {line} (log: {log})", line)
                    await asyncio.sleep(0.1)
            self.agents = {domain: f"http://{LOOPBACK}:{each[0]}" for domain, each in ports.items()}
            self._ready = True

    async def stop(self) -> None:
        self._ready = False
        if self._server:
            await self._server.stop()
        self._ports.release()
