"""The tap's HTTP side, `/<token>/<party>/v1/...`, and the channel of the episode that the token names."""

import asyncio
import contextlib
import dataclasses
import hashlib
import secrets
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from aiohttp import web

from pytest_abgate.errors import HostError
from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.records import Exchange, Party, Role, TurnTokens
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import MAX_BODY_BYTES, Answer
from pytest_abgate.tap.health import Health
from pytest_abgate.tap.retries import FOR_SIMULATORS
from pytest_abgate.tap.tokens import TokenSource, ask_with_tokens
from pytest_abgate.wire import WIRES, wire_at
from pytest_abgate.wire.protocol import Wire


class SharedTurns:
    """The simulators' answers within one task and trial, kept so that the other arm can be given the same answers.

    While the two conversations agree, one call serves both, so that the first difference is the arms' own.
    """

    def __init__(self) -> None:
        self._answers: dict[bytes, tuple[Role, asyncio.Future[Answer | None]]] = {}

    def recall(self, role: Role, exchanges: Iterable[Exchange]) -> None:
        """Add the simulators' answers from the exchanges of a finished episode."""
        for exchange in exchanges:
            if exchange.party != "agent" and exchange.error is None:
                answer: asyncio.Future[Answer | None] = asyncio.Future()
                answer.set_result(Answer(status=200, body=exchange.response.encode()))
                self._answers.setdefault(_identity(WIRES[exchange.wire], exchange.request.encode()), (role, answer))

    def forget(self, exchange: Exchange) -> None:
        """Drop an answer that the harness could not use, so that the next attempt asks afresh."""
        self._answers.pop(_identity(WIRES[exchange.wire], exchange.request.encode()), None)

    async def ask(
        self, role: Role, wire: Wire, request: bytes, send: Callable[[], Awaitable[Answer]]
    ) -> tuple[Answer, bool]:
        """Reuse the other arm's answer to the same request, or else `send` it. Also return whether it was reused."""
        identity = _identity(wire, request)
        asker, earlier = self._answers.get(identity, (role, None))
        if earlier and asker != role:
            answer = await asyncio.shield(earlier)
            if answer:
                return answer, True
        mine: asyncio.Future[Answer | None] = asyncio.Future()
        self._answers[identity] = (role, mine)
        usable = None
        try:
            answer = await send()
            usable = answer if answer.ok else None
            return answer, False
        finally:
            mine.set_result(usable)


def _identity(wire: Wire, request: bytes) -> bytes:
    return hashlib.sha256(wire.canonical(request)).digest()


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


@dataclass(frozen=True)
class Address:
    """Where one episode's harness reaches the tap."""

    origin: str
    token: str = field(repr=False)

    def url(self, party: Party) -> str:
        """The base URL at which the harness calls this party."""
        return f"{self.origin}/{self.token}/{party}/v1"


class Tap:
    """The HTTP server that takes the harnesses' model calls, and hands each call to its episode's channel."""

    def __init__(self) -> None:
        self._channels: dict[str, tuple[EpisodeChannel, set[asyncio.Task[object]]]] = {}
        self._origin = ""
        app = web.Application(client_max_size=MAX_BODY_BYTES)
        app.router.add_post("/{token}/{party}/v1/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)

    async def start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, 0, backlog=1024).start()
        self._origin = f"http://{LOOPBACK}:{self._runner.addresses[0][1]}"

    async def stop(self) -> None:
        await self._runner.cleanup()

    @contextlib.contextmanager
    def open(self, channel: EpisodeChannel) -> Iterator[Address]:
        """Serve an episode's channel at a new address, for as long as the context lasts.

        Leaving the context fails the channel's requests, which is how an episode is ended from outside.
        """
        token = secrets.token_hex(16)
        self._channels[token] = (channel, set())
        try:
            yield Address(self._origin, token)
        finally:
            for call in self._channels.pop(token)[1]:
                call.cancel()

    async def _handle(self, request: web.Request) -> web.Response:
        token = request.match_info["token"]
        if token not in self._channels:
            return _refusal(403, "no running episode has this token")
        channel, calls = self._channels[token]
        party = next((party for party in channel.parties if party == request.match_info["party"]), None)
        if party is None:
            return _refusal(404, "this episode has no such party")
        path = request.match_info["path"]
        if (wire := wire_at(path)) is None:
            known = ", ".join(f"/v1/{each.path}" for each in WIRES.values())
            channel.refusal = (
                f"the harness called /v1/{path[:100]}, an API that the tap cannot read. Have it call {known}"
            )
            return _refusal(404, channel.refusal)
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            return _refusal(413, f"the request is larger than the tap's limit of {MAX_BODY_BYTES >> 20} MiB")
        except ConnectionResetError:
            return _refusal(400, "the harness hung up in the middle of its request")
        if channel.failed or token not in self._channels:
            return _refusal(410, "this episode has ended")

        # aiohttp handles each request in a task of its own, which `open` cancels if the episode ends meanwhile.
        this_task = asyncio.current_task()
        assert this_task is not None
        calls.add(this_task)
        try:
            answer = await channel.call(party, wire, body)
        except asyncio.CancelledError:
            if token in self._channels:
                raise
            this_task.uncancel()
            return _refusal(410, "this episode has ended")
        except HostError as error:
            channel.refusal = str(error)
            return _refusal(400, channel.refusal)
        finally:
            calls.discard(this_task)
        if not answer.ok and not channel.passes_on(answer):
            # The real answer is on record. This status is one that no client retries or sleeps on.
            return _refusal(400, f"the {party} failed: {answer.error}")
        return web.Response(
            status=answer.status or 200, body=answer.body, headers={"Content-Type": answer.content_type}
        )


def _refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message, "type": "abgate_tap"}}, status=status)
