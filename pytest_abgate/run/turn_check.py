"""Gives one recorded or logged turn to both frontends, and hands their readings to the judge."""

import asyncio
import contextlib
import dataclasses
import functools
import hashlib
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pytest_abgate.judge.catalogue import FaultCatalogue
from pytest_abgate.judge.comparison import Finding
from pytest_abgate.judge.contract import is_overflow
from pytest_abgate.judge.recorded_turn import Decoder, Reading, Readings, TurnCheck
from pytest_abgate.judge.replies import are_alike
from pytest_abgate.judge.settings import with_effect
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.records import (
    ROLES,
    CrossCheckRules,
    Difference,
    Episode,
    EpisodeCheck,
    Exchange,
    PairKey,
    RetriedError,
    Role,
    TurnDetail,
    TurnTokens,
)
from pytest_abgate.run.blame import unavailability
from pytest_abgate.run.episodes import require_alive
from pytest_abgate.scripted.cue import Cue, Output
from pytest_abgate.scripted.mailbox import CANNOT_READ, LOST, Mailbox, new_ticket
from pytest_abgate.scripted.small_engine import SmallEngine
from pytest_abgate.stacks.scripting import headers_with, tokens_in
from pytest_abgate.store.recording import RecordedTurn, Recording
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Answer
from pytest_abgate.tap.health import Health
from pytest_abgate.wire import WIRES
from pytest_abgate.wire.chat import CHAT

_FILLER = Output(text="OK")
"""What the model writes where no response is known."""

Checked = tuple[EpisodeCheck, list[TurnDetail]]


class UncheckedError(Exception):
    """A turn cannot be checked, for a reason that says nothing of the frontends. The message is that reason."""


@dataclass(frozen=True)
class Frontend:
    """An arm that is up over an engine which plays recorded outputs back."""

    plan: LegPlan
    role: Role
    health: Health
    mailbox: Mailbox
    client: Client
    _keep_tickets: set[tuple[str, bool]] = field(default_factory=lambda: {(CHAT.name, False)})
    """The shapes of request whose tickets are known to reach the engine: the API, and whether `n` is over 1."""
    _one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def read(self, turn: TurnCheck, *, streamed: bool, meaning: str = "") -> Reading:
        """Send the turn's request, and have the engine write the turn's output. An error counts if the arm is alive."""
        wire, body = WIRES[turn.exchange.wire], turn.exchange.request
        if streamed != turn.request.streamed:
            body = wire.streamed(body) if streamed else wire.whole(body)
        if turn.request.model != self.health.endpoint.model:
            body = wire.for_model(body, self.health.endpoint.model)
        asked = asyncio.get_running_loop().time()
        answer, tokens = await self._ask(turn, body.encode(), meaning)
        response = answer.body.decode(errors="replace")
        exchange = Exchange(
            party="agent",
            wire=wire.name,
            request=body,
            status=200,
            response=response,
            connection_error=answer.connection_error,
        )
        if answer.ok and (reading := Reading(exchange, streamed, tokens)).reply:
            if tokens is None:
                raise UncheckedError(f"the {self.role} did not pass the request's id on to its engine")
            return reading
        exchange = self.client.record("agent", wire, body.encode(), answer)
        await require_alive(self.health, self.plan, self.role)
        if self.health.was_down_since(asked):
            raise UncheckedError(f"the {self.role} was down")
        is_unavailable = not exchange.status or unavailability(exchange.status, exchange.response)
        # A night's engine took this prompt, so only our stand-in for it can be too small.
        is_too_long = is_overflow(exchange) and bool(turn.recorded.prompt)
        if is_unavailable or answer.status == CANNOT_READ or is_too_long:
            raise UncheckedError(f"the {self.role} gave {answer.error}")
        return Reading(exchange, streamed, tokens)

    async def _ask(self, turn: TurnCheck, body: bytes, meaning: str) -> tuple[Answer, TurnTokens | None]:
        """Send a request, and collect what the engine got. Frontends give some requests an id of their own."""
        wire, ticket = WIRES[turn.exchange.wire], new_ticket()
        shape, timeout = (wire.name, turn.request.choices > 1), self.plan.leg.request_timeout or None
        names = [ticket] if shape in self._keep_tickets else [ticket, LOST]
        # An engine writes the filler without an order. But only an order has it report a request that lost its ticket.
        needs_an_order = turn.compares_replies or self.role in turn.rules.without_an_engine
        async with self._one_at_a_time if LOST in names else contextlib.nullcontext():
            for name in names:
                if needs_an_order or name == LOST:
                    self.mailbox.order(name, turn.recorded.output, was_cut=turn.was_cut, meaning=meaning)
            answer = await self.health.ask(body, timeout, wire, headers_with(ticket))
            own, *lost = (tokens_in(self.mailbox.collect(name)) for name in names)
        if own:
            self._keep_tickets.add(shape)
        return answer, own or next(iter(lost), None)


@dataclass
class _Sender:
    """Sends one turn to every frontend, in as many forms as it takes, and tells the tally of connection errors."""

    frontends: Mapping[Role, Frontend]
    number: int
    """The turn's number in its episode."""
    tally: "_Tally"

    async def read(self, turn: TurnCheck, *, streamed: bool, meaning: str = "") -> dict[Role, Reading]:
        readings = {}
        for role, frontend in self.frontends.items():
            readings[role] = await frontend.read(turn, streamed=streamed, meaning=meaning)
            if error := readings[role].exchange.connection_error:
                self.tally.add_connection_error(RetriedError(arm=role, turn=self.number, detail=error))
        return readings


def unchecked(episode: Episode, reason: str) -> EpisodeCheck:
    """The record of an episode none of whose turns could be checked."""
    turns = episode.agent.calls
    return EpisodeCheck(played_by=episode.arm, attempt=episode.attempt, turns=turns, unchecked={reason: turns})


@dataclass(frozen=True)
class EpisodeChecker:
    """Gives each turn of an episode to the frontends, and adds up how they differ."""

    recording: Recording
    frontends: Mapping[Role, Frontend]
    decoder: Decoder
    rules: CrossCheckRules
    catalogue: FaultCatalogue
    filler: "array[int] | None" = None
    """What the engines write for a request of the user's that has no recorded output. Other suites have none."""

    async def check_pair(self, key: PairKey) -> list[Checked]:
        return [await self.check(each) for each in self.recording.episodes(key, self.rules.as_recorded)]

    async def check(self, episode: Episode) -> Checked:
        """Return the episode's result, and the detail of each turn whose replies differ."""
        recorded = await asyncio.to_thread(self.recording.turns, episode)
        if recorded is None and episode.agent.calls:
            return unchecked(episode, "the recording's files are missing or damaged"), []
        tally = _Tally(episode.arm, episode.attempt)
        for each in recorded or ():
            if each.exchange.error and not self._failure_counts(episode):
                continue
            sender = _Sender(self.frontends, each.number, tally)
            try:
                turn = self._turn_of(each)
                whole, streamed = await self._readings(sender, turn, episode.arm)
            except UncheckedError as reason:
                tally.unchecked[str(reason)] += 1
            else:
                tally.add(each.number, turn, turn.findings(whole, streamed), whole, streamed)
        return tally.result(recorded or ()), tally.details

    def _failure_counts(self, episode: Episode) -> bool:
        """A failed request holds no output to check. Only if tonight's candidate failed it does that leave a doubt."""
        return self.filler is not None or (episode.arm == "candidate" and self.rules.recording is None)

    def _turn_of(self, recorded: RecordedTurn) -> TurnCheck:
        lacks_tokens = recorded.tokens is None and not self.rules.as_recorded
        if self.filler is not None and (recorded.exchange.error or lacks_tokens):
            filler = TurnTokens(array("I"), self.filler)
            return TurnCheck(
                recorded.exchange, filler, self.decoder, self.rules, self.catalogue, compares_replies=False
            )
        if recorded.exchange.error:
            raise UncheckedError("the candidate failed the request during the run")
        if recorded.tokens is None:
            raise UncheckedError("the turn's token ids were not recorded")
        return TurnCheck(recorded.exchange, recorded.tokens, self.decoder, self.rules, self.catalogue)

    async def _readings(self, sender: _Sender, turn: TurnCheck, played_by: Role) -> tuple[Readings, Readings]:
        """Get the whole and the streamed readings of a turn."""
        as_asked = await sender.read(turn, streamed=turn.request.streamed)
        if not turn.compares_replies:
            return _in_one_form(turn, dict.fromkeys(ROLES, turn.as_recorded) | as_asked)
        if self.rules.recording is None and played_by in as_asked:
            as_asked[played_by] = self._as_it_was(turn.as_recorded, as_asked[played_by], played_by)
        as_asked = dict.fromkeys(ROLES, turn.as_recorded) | as_asked
        if not any(each.reply for each in as_asked.values()):
            raise UncheckedError(f"both frontends failed; the candidate gave {as_asked['candidate'].shown}")
        if turn.request.streamed:
            return await sender.read(turn, streamed=False), as_asked
        return as_asked, await sender.read(turn, streamed=True) if self.rules.streams else {}

    def _as_it_was(self, recorded: Reading, again: Reading, role: Role) -> Reading:
        """Hold a frontend's reading of its own turn against what the same build did earlier in this run.

        Another prompt or other settings mean that our CPU does not stand for the night. Another reply may be a fault
        that only load brings out, so the night's own reply is the one that is judged.
        """
        assert recorded.tokens is not None
        if again.tokens is None or not self.decoder.same_prompt(recorded.tokens, again.tokens):
            raise UncheckedError(f"on the CPU, the {role} did not make the prompt that it made during the run")
        night, now, end_ids = recorded.tokens.settings, again.tokens.settings, self.decoder.end_ids
        if night is not None and now is not None and with_effect(night, end_ids) != with_effect(now, end_ids):
            raise UncheckedError(f"on the CPU, the {role} did not give its engine the settings that it gave in the run")
        if recorded.reply and again.reply and are_alike(recorded.reply, again.reply):
            return again
        return dataclasses.replace(recorded, tokens=again.tokens)


def _in_one_form(turn: TurnCheck, readings: Readings) -> tuple[Readings, Readings]:
    """The whole and the streamed readings of a turn that was sent only as its request asks."""
    return ({}, readings) if turn.request.streamed else (readings, {})


def filler_of(engine: SmallEngine) -> "array[int]":
    return array("I", engine.ids_for(_FILLER, "", None))


class RequestChecker:
    """Gives each of the user's requests to the frontends, in a leg in which no arm has played it."""

    def __init__(
        self,
        plan: LegPlan,
        frontends: Mapping[Role, Frontend],
        decoder: Decoder,
        rules: CrossCheckRules,
        engine: SmallEngine,
    ) -> None:
        self._tasks, self._frontends, self._rules, self._engine = plan.tasks.by_key, frontends, rules, engine
        self._filler = TurnTokens(array("I"), filler_of(engine))
        self._turn = functools.partial(TurnCheck, decoder=decoder, rules=rules, catalogue=plan.faults)

    async def check_pair(self, key: PairKey) -> list[Checked]:
        api, body, meaning = self._tasks[key.task_key].data.read()
        exchange, tally = Exchange(party="agent", wire=api, request=body), _Tally("baseline", 1)
        turn = self._turn(exchange, self._filler, compares_replies=False)
        sender = _Sender(self._frontends, 1, tally)
        try:
            if api != CHAT.name and self._rules.without_an_engine:
                raise UncheckedError("a scripted arm serves only Chat Completions")
            readings = await sender.read(turn, streamed=turn.request.streamed, meaning=self._cue(_FILLER))
            whole, streamed = _in_one_form(turn, readings)
            if meaning and all(each.tokens for each in readings.values()):
                turn = self._turn(exchange, self._written(meaning, readings, turn))
                whole, streamed = await self._read_both_forms(sender, turn, meaning)
        except UncheckedError as reason:
            tally.unchecked[str(reason)] += 1
        else:
            tally.add(1, turn, turn.findings(whole, streamed), whole, streamed)
        return [(tally.result(()), tally.details)]

    def _written(self, meaning: Output, readings: Readings, turn: TurnCheck) -> TurnTokens:
        """Write the logged response as the model would, given the prompt and the grammar that its engine got."""
        got = readings["candidate" if "baseline" in self._rules.without_an_engine else "baseline"].tokens
        assert got is not None
        earlier = sum(len(message.calls) for message in turn.request.messages)
        calls = tuple(dataclasses.replace(call, earlier=earlier) for call in meaning.calls)
        prompt, grammar = turn.decoder.decode(got.prompt), (got.settings or {}).get("grammar")
        ids = self._engine.ids_for(dataclasses.replace(meaning, calls=calls), prompt, grammar)
        return TurnTokens(got.prompt, array("I", ids[: turn.request.max_tokens or None]))

    async def _read_both_forms(self, sender: _Sender, turn: TurnCheck, meaning: Output) -> tuple[Readings, Readings]:
        read = functools.partial(sender.read, turn, meaning=self._cue(meaning))
        if not self._rules.streams:
            return _in_one_form(turn, await read(streamed=turn.request.streamed))
        return await read(streamed=False), await read(streamed=True)

    def _cue(self, meaning: Output) -> str:
        """Tell a scripted arm what the output means, since it has no parser to read that from the ids."""
        return str(Cue("logged", output=meaning)) if self._rules.without_an_engine else ""


class _Tally:
    """The counts and the differences of the turns that have been checked so far."""

    def __init__(self, played_by: Role, attempt: int) -> None:
        self.unchecked: Counter[str] = Counter()
        self.details: list[TurnDetail] = []
        self._played_by, self._attempt = played_by, attempt
        self._counts: Counter[str] = Counter()
        self._differences: dict[tuple[object, ...], Difference] = {}
        self._connection_errors: dict[tuple[Role, int], RetriedError] = {}

    def add_connection_error(self, error: RetriedError) -> None:
        """Keep each arm's first error in a turn, in however many forms that turn was sent."""
        self._connection_errors.setdefault((error.arm, error.turn), error)

    def add(self, number: int, turn: TurnCheck, found: Sequence[Finding], whole: Readings, streamed: Readings) -> None:
        differing = {_counted_as(each) for each in found if not each.is_shared}
        self._counts.update({"checked", *differing})
        self._counts["same"] += not differing
        as_asked = streamed if turn.request.streamed else whole
        self._counts["refused"] += not any(map(turn.is_answered, as_asked.values()))
        self._counts["with settings"] += any(
            each.tokens and each.tokens.settings is not None for each in as_asked.values()
        )
        for finding in found:
            first = finding.as_difference(number)
            key = (first.arm, first.fault, first.kind, first.shared, first.trigger)
            earlier = self._differences.get(key, first)
            self._differences[key] = earlier.model_copy(update={"turns": tuple(sorted({*earlier.turns, number}))})
        if any(each.fault.part in ("reply", "status") for each in found):
            self.details.append(
                TurnDetail(
                    played_by=self._played_by,
                    turn=number,
                    written=turn.decoder.decode(turn.recorded.output),
                    whole={role: each.shown for role, each in whole.items()},
                    streamed={role: each.shown for role, each in streamed.items() if _differs(each, whole.get(role))},
                )
            )

    def result(self, recorded: Sequence[RecordedTurn]) -> EpisodeCheck:
        outputs = [each.tokens.output.tobytes() for each in recorded if each.tokens]
        return EpisodeCheck(
            played_by=self._played_by,
            attempt=self._attempt,
            turns=self._counts["checked"] + self.unchecked.total(),
            same=self._counts["same"],
            prompt_differs=self._counts["prompt"],
            reply_differs=self._counts["reply"],
            settings_differ=self._counts["settings"],
            settings_compared=self._counts["with settings"],
            refused=self._counts["refused"],
            unchecked=dict(self.unchecked),
            conversation=hashlib.sha256(b"".join(outputs)).hexdigest()[:16] if outputs else None,
            differences=tuple(self._differences.values()),
            connection_errors=tuple(self._connection_errors.values()),
        )


def _differs(streamed: Reading, whole: Reading | None) -> bool:
    """Whether a streamed reading says anything that the same arm's whole reading does not."""
    if whole and streamed.reply and whole.reply:
        return not are_alike(streamed.reply, whole.reply)
    return whole is None or streamed.shown != whole.shown


def _counted_as(finding: Finding) -> str:
    return finding.fault.part if finding.fault.part in ("prompt", "settings") else "reply"
