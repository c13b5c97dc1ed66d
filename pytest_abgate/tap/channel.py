"""One episode's channel through the tap: where its calls go, what they gave, and how much time it has left."""

import asyncio
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_abgate.records import Exchange, Party, Role, TurnTokens
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Answer
from pytest_abgate.tap.health import Health
from pytest_abgate.tap.retries import FOR_SIMULATORS
from pytest_abgate.tap.sharing import SharedTurns
from pytest_abgate.tap.tokens import TokenSource, ask_with_tokens
from pytest_abgate.wire.protocol import Wire


@dataclass
class EpisodeChannel:
    """The tap's state for one episode. It passes each call on to the arm or a simulator, and records the exchange."""

    role: Role
    client: Client
    parties: Mapping[Party, Health]
    shared: SharedTurns
    request_timeout: float | None
    time_limit: float | None = None
    """The seconds that the whole episode may take, counting only the arm's own time."""
    simulator_headers: Mapping[str, str] = field(default_factory=dict)
    token_source: TokenSource | None = None
    """How to get the arm's token ids, or None if they are not recorded."""
    passes_refusals_on: bool = False
    """Whether the arm's own errors go on to a player that judges them. Otherwise they end the episode."""
    exchanges: list[Exchange] = field(default_factory=list)
    tokens: list[TurnTokens | None] = field(default_factory=list)
    """The ids of each call to the arm, if they are recorded."""
    failed: Exchange | None = None
    """The request that ended the episode."""
    refusal: str | None = None
    """Why the tap refused the last call, if it did."""
    last_asked: float = 0.0
    """When the arm was last asked, by the event loop's clock."""

    async def call(self, party: Party, wire: Wire, body: bytes) -> Answer:
        """Pass one request on to a party, record the exchange, and return the answer."""
        health, shared, tokens = self.parties[party], False, None
        self.refusal = None
        if party == "agent":
            answer, tokens = await self._call_arm(health, wire, body)
        else:
            headers = {**health.endpoint.headers, **self.simulator_headers}
            endpoint = dataclasses.replace(health.endpoint, headers=headers)
            answer, shared = await self.shared.ask(
                self.role,
                wire,
                body,
                lambda: self.client.send(
                    endpoint, body, self.request_timeout, wire=wire, rule=FOR_SIMULATORS, heard=health.heard
                ),
            )
        exchange = self.client.record(party, wire, body, answer, shared=shared)
        self.exchanges.append(exchange)
        if party == "agent" and self.token_source:
            # The ids would spell out a key that the record masks.
            holds_a_key = self.client.holds_a_key(body) or self.client.holds_a_key(answer.body)
            self.tokens.append(None if holds_a_key else tokens)
        if not answer.ok and not self.passes_on(answer):
            self.failed = self.failed or exchange
        return answer

    def passes_on(self, answer: Answer) -> bool:
        """Whether this error goes to the player as it is. A failed connection, or a busy server, never does."""
        return self.passes_refusals_on and answer.failure == "request"

    async def _call_arm(self, health: Health, wire: Wire, body: bytes) -> tuple[Answer, TurnTokens | None]:
        """Call the arm, within the request's timeout and within the time that the episode has left."""
        self.last_asked = asyncio.get_running_loop().time()
        timeout, left = self.request_timeout, None
        if self.time_limit:
            left = max(self.time_limit - sum(each.seconds for each in self.exchanges if each.party == "agent"), 0.001)
            timeout = min(timeout or left, left)
        if self.token_source:
            answer, tokens = await ask_with_tokens(health, self.token_source, body, timeout, wire)
        else:
            answer, tokens = await health.ask(body, timeout, wire), None
        if answer.timed_out and timeout == left:
            answer = dataclasses.replace(answer, trouble=f"the episode's {self.time_limit:g} s (--timeout) ran out")
        return answer, tokens
