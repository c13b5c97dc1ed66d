"""Sends a sample of the baseline's recorded requests to one arm."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from pytest_abgate.errors import RunError
from pytest_abgate.judge import replay
from pytest_abgate.judge.checks import once_each
from pytest_abgate.judge.contrast import contrast
from pytest_abgate.judge.failed_requests import is_overflow
from pytest_abgate.judge.replies import call_meanings
from pytest_abgate.judge.turns import read_turn, with_connection_errors
from pytest_abgate.records import Exchange, Fault, PairKey, Replayed, Role, Sample, Turn
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.run.blame import unavailability
from pytest_abgate.run.episodes import ATTEMPTS, require_alive
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.health import Health
from pytest_abgate.wire import WIRES
from pytest_abgate.wire.protocol import Wire


@dataclass(frozen=True)
class Replayer:
    """Replays recorded requests on one arm, and finds the faults in its answers."""

    resolved: ResolvedLeg
    client: Client
    role: Role
    arm: Health
    wire_of: Callable[[PairKey], Sequence[Exchange]]
    """Returns the baseline's recorded exchanges for a pair."""
    answered: Callable[[Replayed], Awaitable[None]]
    """Is called with the result of each replayed request."""

    async def run(self, samples: Sequence[Sample]) -> None:
        slots = asyncio.Semaphore(self.resolved.leg.concurrency)

        async def replay_in_slot(sample: Sample, exchanges: Sequence[Exchange]) -> None:
            try:
                await self.answered(await self._replay(sample, exchanges))
            finally:
                slots.release()

        async with asyncio.TaskGroup() as group:
            for key, of_pair in itertools.groupby(samples, key=lambda sample: sample.key):
                exchanges = [each for each in await asyncio.to_thread(self.wire_of, key) if each.party == "agent"]
                for sample in of_pair:
                    await slots.acquire()
                    group.create_task(replay_in_slot(sample, exchanges))

    async def _replay(self, sample: Sample, exchanges: Sequence[Exchange]) -> Replayed:
        if len(exchanges) < sample.turn:
            raise RunError(f"the baseline's recording of {sample.key} is missing or damaged. Use --leg-resume.")
        request = replay.request_for(sample, exchanges, self.arm.endpoint.model)
        recorded = read_turn(exchanges[sample.turn - 1], self.resolved.faults)
        wire = WIRES[exchanges[sample.turn - 1].wire]
        whole = await self._ask(wire, request)
        faults = contrast(whole, recorded, "\n".join(wire.read_request(request).supplied))
        checked = replay.StreamCheck()
        if sample.mode == "stream" and whole.reply:
            stream, again = await self._ask(wire, wire.streamed(request)), await self._ask(wire, request)
            if stream.reply and again.reply:
                checked = replay.check_stream(wire.read_request(request), whole.reply, stream.reply, again.reply)
            # Beside the whole reply, we can tell what an empty stream has lost.
            faults += tuple(each for each in stream.faults if not (checked.mismatch and each.name == "empty_reply"))
            faults += (checked.mismatch,) if checked.mismatch else ()
        return Replayed(
            arm=self.role,
            **sample.key._asdict(),
            turn=sample.turn,
            mode=sample.mode,
            reply=whole.reply,
            faults=once_each(faults),
            changed=_calls(whole) != _calls(recorded),
            unrepeated=checked.unrepeated,
        )

    async def _ask(self, wire: Wire, request: str) -> Turn:
        """Send one request, and read the answer. As in an episode, a failure is a fault only if the arm was alive."""
        body, timeout = request.encode(), self.resolved.leg.request_timeout or None
        for _ in range(ATTEMPTS):
            asked = asyncio.get_running_loop().time()
            answer = await self.arm.ask(body, timeout, wire)
            exchange = self.client.record("agent", wire, body, answer)
            (turn,) = with_connection_errors([read_turn(exchange, self.resolved.faults)], [exchange])
            if turn.reply:
                return turn
            await require_alive(self.arm, self.resolved, self.role)
            if not self.arm.was_down_since(asked) and not unavailability(exchange.status, exchange.response):
                # The baseline has answered this request, so even an overflow is this arm's doing.
                if is_overflow(exchange):
                    return turn.model_copy(update={"faults": (Fault(name="http_error", detail=str(turn.error)),)})
                return turn
        raise RunError(f"the {self.role} keeps refusing replayed requests: {answer.error}", arm=self.role)


def _calls(turn: Turn) -> list[tuple[str, str]] | None:
    return call_meanings(turn.reply.calls) if turn.reply else None
