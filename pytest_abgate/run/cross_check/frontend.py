"""Asks one frontend what it makes of a recorded turn."""

import asyncio
from dataclasses import dataclass

from pytest_abgate.arms.tickets import TicketRequest
from pytest_abgate.diagnose.cross_check.turn import Reading, TurnCheck
from pytest_abgate.diagnose.failed_requests import failure_faults, is_overflow
from pytest_abgate.records import Role
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.run.blame import unavailability
from pytest_abgate.run.episodes import ATTEMPTS, require_alive
from pytest_abgate.scripted.mailbox import CANNOT_READ, Mailbox
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.health import Health
from pytest_abgate.wire import WIRES


class UncheckedError(Exception):
    """A turn cannot be checked, for a reason that says nothing of the frontends. The message is that reason."""


@dataclass(frozen=True)
class Frontend:
    """An arm that is up over an engine which plays recorded outputs back."""

    resolved: ResolvedLeg
    role: Role
    health: Health
    mailbox: Mailbox
    client: Client

    async def read(self, turn: TurnCheck, *, streamed: bool) -> Reading:
        """Send the turn's request, and have the engine write the turn's output. Only an error that repeats counts."""
        for _ in range(ATTEMPTS):
            asked = asyncio.get_running_loop().time()
            reading = await self._read_once(turn, streamed=streamed)
            if not isinstance(reading.reply, str):
                break
            await require_alive(self.health, self.resolved, self.role)
            if self.health.was_down_since(asked):
                raise UncheckedError(f"the {self.role} was down")
        return reading

    async def _read_once(self, turn: TurnCheck, *, streamed: bool) -> Reading:
        wire, body = WIRES[turn.exchange.wire], turn.exchange.request
        if streamed != turn.request.streamed:
            body = wire.streamed(body) if streamed else wire.whole(body)
        if turn.request.model != self.health.endpoint.model:
            body = wire.for_model(body, self.health.endpoint.model)
        request = TicketRequest(self.mailbox, body.encode())
        self.mailbox.order(request.ticket, turn.recorded.output, was_cut=turn.was_cut)
        answer = await self.health.ask(request.body, self.resolved.leg.request_timeout or None, wire, request.headers)
        _, tokens = request.take(answer.body)
        read = wire.read_stream if streamed else wire.read_reply
        if answer.ok and (reply := read(answer.body.decode(errors="replace"))):
            if tokens is None:
                raise UncheckedError(f"the {self.role} did not pass the request's id on to its engine")
            return Reading(reply, tokens)
        exchange = self.client.record("agent", wire, request.body, answer)
        is_unavailable = answer.timed_out or unavailability(exchange.status, exchange.response)
        if is_unavailable or answer.status == CANNOT_READ or is_overflow(exchange):
            raise UncheckedError(f"the {self.role} gave {answer.error}")
        return Reading(failure_faults(exchange)[0].detail, tokens)
