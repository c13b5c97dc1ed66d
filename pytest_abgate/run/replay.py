"""Sends a sample of a baseline's recorded requests to an arm again: in a run, or later for `abgate replay`."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_abgate.errors import InputError, RunError, counted
from pytest_abgate.host.event_loop import first_of
from pytest_abgate.judge import replay
from pytest_abgate.judge.checks import once_each
from pytest_abgate.judge.contract import is_overflow
from pytest_abgate.judge.contrast import contrast
from pytest_abgate.judge.replies import call_meanings
from pytest_abgate.judge.turns import read_turn, with_connection_errors
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.records import ROLES, Exchange, Fault, PairKey, Replayed, Role, Sample, Turn
from pytest_abgate.run import held_arms
from pytest_abgate.run.blame import unavailability
from pytest_abgate.run.episodes import ATTEMPTS, require_alive
from pytest_abgate.run.standalone import reserved_pool
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.health import Health
from pytest_abgate.wire import WIRES
from pytest_abgate.wire.protocol import Wire


@dataclass(frozen=True)
class Replayer:
    """Replays recorded requests on one arm, and finds the faults in its answers."""

    plan: LegPlan
    client: Client
    role: Role
    arm: Health
    wire_of: Callable[[PairKey], Sequence[Exchange]]
    """Returns the baseline's recorded exchanges for a pair."""
    answered: Callable[[Replayed], Awaitable[None]]
    """Is called with the result of each replayed request."""

    async def run(self, samples: Sequence[Sample]) -> None:
        slots = asyncio.Semaphore(self.plan.leg.concurrency)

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
        recorded = read_turn(exchanges[sample.turn - 1], self.plan.faults)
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
        body, timeout = request.encode(), self.plan.leg.request_timeout or None
        for _ in range(ATTEMPTS):
            asked = asyncio.get_running_loop().time()
            answer = await self.arm.ask(body, timeout, wire)
            exchange = self.client.record("agent", wire, body, answer)
            (turn,) = with_connection_errors([read_turn(exchange, self.plan.faults)], [exchange])
            if turn.reply:
                return turn
            await require_alive(self.arm, self.plan, self.role)
            if not self.arm.was_down_since(asked) and not unavailability(exchange.status, exchange.response):
                # The baseline has answered this request, so even an overflow is this arm's doing.
                if is_overflow(exchange):
                    return turn.model_copy(update={"faults": (Fault(name="http_error", detail=str(turn.error)),)})
                return turn
        raise RunError(f"the {self.role} keeps refusing replayed requests: {answer.error}", arm=self.role)


def _calls(turn: Turn) -> list[tuple[str, str]] | None:
    return call_meanings(turn.reply.calls) if turn.reply else None


async def replay_saved(
    plan: LegPlan, saved: RunFolder, logs: Callable[[], Path], note: Callable[[str], None]
) -> list[tuple[Replayed, Replayed]]:
    """Return the baseline's and the candidate's answer to each sampled request. The saved run is only read."""
    if plan.suite.always_scripted:
        raise InputError(f"replay does not apply to the {plan.leg.suite} suite. Run the leg again, which is as quick.")
    if plan.leg.baseline is None:
        raise InputError("replay needs a baseline as its control, and this leg has none.")
    if plan.tokens.idle:
        raise InputError("replay needs both arms to serve the model. Add --set mode=concurrent, or use --leg-from.")
    if not saved.manifest().rules.tapped:
        raise InputError(
            f"there is nothing to replay: the calls of {saved.path} did not pass the tap, so none is on record."
        )
    episodes = [episode for episode in saved.episodes().values() if episode.arm == "baseline"]
    recorded = {episode.key: episode for episode in episodes if saved.wire(episode)}
    if len(recorded) < len(episodes):
        note(f"left out, for want of a readable recording: {counted(len(episodes) - len(recorded), 'episode')}")
    samples = replay.draw(recorded.values(), plan.leg.replay_turns)
    if not samples:
        reason = (
            f"{saved.path} has no scored baseline episode on record" if plan.leg.replay_turns else "replay_turns is 0"
        )
        raise InputError(f"there is nothing to replay: {reason}.")
    answers: dict[tuple[Role, Sample], Replayed] = {}

    def wire_of(key: PairKey) -> list[Exchange]:
        return saved.wire(recorded[key]) or []

    async def answered(replayed: Replayed) -> None:
        answers[replayed.arm, replayed.sample] = replayed

    attached = await held_arms.attach(plan, note)
    note(f"replaying {len(samples)} requests on both arms")
    async with reserved_pool(plan, ROLES, logs(), note, attached) as (pool, client):

        async def serve(role: Role) -> None:
            arm = await pool.start(role)
            await first_of(pool.watch(role), Replayer(plan, client, role, arm.health, wire_of, answered).run(samples))
            await pool.stop(role)

        async with asyncio.TaskGroup() as group:
            for role in ROLES:
                serving = group.create_task(serve(role))
                if plan.leg.mode == "sequential":
                    await serving
    return [(answers["baseline", sample], answers["candidate", sample]) for sample in samples]
