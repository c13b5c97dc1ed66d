"""The tap's HTTP side: `/<token>/<party>/v1/...`, where the token names one running episode."""

import asyncio
import contextlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field

from aiohttp import web

from pytest_abgate.errors import HostError
from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.records import Party
from pytest_abgate.tap.channel import EpisodeChannel
from pytest_abgate.tap.endpoint import MAX_BODY_BYTES, Answer
from pytest_abgate.wire import WIRES, wire_at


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
        self._channels: dict[str, tuple[EpisodeChannel, set[asyncio.Task[Answer]]]] = {}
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
        if channel.failed or token not in self._channels:
            return _refusal(410, "this episode has ended")

        call = asyncio.create_task(channel.call(party, wire, body))
        calls.add(call)
        await asyncio.wait((call,))
        calls.discard(call)
        if call.cancelled():
            return _refusal(410, "this episode has ended")
        try:
            answer = call.result()
        except HostError as error:
            channel.refusal = str(error)
            return _refusal(400, channel.refusal)
        if not answer.ok and not channel.passes_on(answer):
            # The real answer is on record. This status is one that no client retries or sleeps on.
            return _refusal(400, f"the {party} failed: {answer.error}")
        return web.Response(
            status=answer.status or 200, body=answer.body, headers={"Content-Type": answer.content_type}
        )


def _refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message, "type": "abgate_tap"}}, status=status)
