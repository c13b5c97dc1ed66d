"""Asks one frontend what it makes of a recorded turn."""

import asyncio
from dataclasses import dataclass

from pytest_abgate.arms.tickets import TicketRequest
from pytest_abgate.judge.failed_requests import is_overflow
from pytest_abgate.judge.recorded_turn import Reading, TurnCheck
from pytest_abgate.records import Exchange, Role
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.run.blame import unavailability
from pytest_abgate.run.episodes import require_alive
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
        """Send the turn's request, and have the engine write the turn's output. An error counts if the arm is alive."""
        wire, body = WIRES[turn.exchange.wire], turn.exchange.request
        if streamed != turn.request.streamed:
            body = wire.streamed(body) if streamed else wire.whole(body)
        if turn.request.model != self.health.endpoint.model:
            body = wire.for_model(body, self.health.endpoint.model)
        request, asked = TicketRequest(self.mailbox, body.encode()), asyncio.get_running_loop().time()
        self.mailbox.order(request.ticket, turn.recorded.output, was_cut=turn.was_cut)
        answer = await self.health.ask(request.body, self.resolved.leg.request_timeout or None, wire, request.headers)
        _, tokens = request.take(answer.body)
        response = answer.body.decode(errors="replace")
        exchange = Exchange(party="agent", wire=wire.name, request=body, status=200, response=response)
        if answer.ok and (reading := Reading(exchange, streamed, tokens)).reply:
            if tokens is None:
                raise UncheckedError(f"the {self.role} did not pass the request's id on to its engine")
            return reading
        exchange = self.client.record("agent", wire, request.body, answer)
        await require_alive(self.health, self.resolved, self.role)
        if self.health.was_down_since(asked):
            raise UncheckedError(f"the {self.role} was down")
        is_unavailable = not exchange.status or unavailability(exchange.status, exchange.response)
        if is_unavailable or answer.status == CANNOT_READ or is_overflow(exchange):
            raise UncheckedError(f"the {self.role} gave {answer.error}")
        return Reading(exchange, streamed, tokens)
