"""One episode's line through the tap: where its calls go, what they gave, and how much time it has left."""

import asyncio
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_abgate.records import Exchange, Party, Role
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Answer
from pytest_abgate.tap.health import Health
from pytest_abgate.tap.retries import FOR_SIMULATORS
from pytest_abgate.tap.sharing import SharedTurns


@dataclass
class Line:
    role: Role
    client: Client
    parties: Mapping[Party, Health]
    shared: SharedTurns
    request_timeout: float | None
    time_limit: float | None = None
    """For the whole episode, counting only the arm's own time."""
    simulator_headers: Mapping[str, str] = field(default_factory=dict)
    wire: list[Exchange] = field(default_factory=list)
    failed: Exchange | None = None
    """The request that ended the episode."""
    last_asked: float = 0.0
    """When the arm was last asked, by the event loop's clock."""

    async def call(self, party: Party, path: str, body: bytes) -> Answer:
        health, shared = self.parties[party], False
        if party == "agent":
            answer = await self._call_arm(health, path, body)
        else:
            headers = {**health.endpoint.headers, **self.simulator_headers}
            endpoint = dataclasses.replace(health.endpoint, headers=headers)
            answer, shared = await self.shared.ask(
                self.role,
                body,
                lambda: self.client.send(
                    endpoint, body, self.request_timeout, path=path, rule=FOR_SIMULATORS, heard=health.heard
                ),
            )
        self.wire.append(self.client.record(party, body, answer, shared=shared))
        if not answer.ok:
            self.failed = self.failed or self.wire[-1]
        return answer

    async def _call_arm(self, health: Health, path: str, body: bytes) -> Answer:
        self.last_asked = asyncio.get_running_loop().time()
        timeout, left = self.request_timeout, None
        if self.time_limit:
            left = max(self.time_limit - sum(each.seconds for each in self.wire if each.party == "agent"), 0.001)
            timeout = min(timeout or left, left)
        answer = await health.ask(body, timeout, path)
        if answer.timed_out and timeout == left:
            return dataclasses.replace(answer, trouble=f"the episode's {self.time_limit:g} s (--timeout) ran out")
        return answer
