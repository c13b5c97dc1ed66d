"""Gives the judge all that a recording knows of one turn: the request, the ids, and what the model wrote."""

import dataclasses
import datetime
import functools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_abgate.json_text import Json, request_in
from pytest_abgate.judge import checks, contract, fields, triggers, witness
from pytest_abgate.judge.catalogue import BUILT_IN_FAULTS, FaultCatalogue
from pytest_abgate.judge.comparison import Basis, Finding, have_one_reply, judge
from pytest_abgate.judge.model_text import ModelText
from pytest_abgate.judge.prompts import without_dates
from pytest_abgate.judge.replies import Misreading, are_alike, call_meanings
from pytest_abgate.judge.settings import (
    CalledFor,
    asks_for_a_grammar,
    missing_grammar,
    settings_changes,
    with_effect,
)
from pytest_abgate.records import (
    CrossCheckRules,
    EngineInput,
    Exchange,
    Fault,
    Reply,
    Request,
    Role,
    Turn,
    TurnTokens,
    other,
)
from pytest_abgate.wire import WIRES

_OF_A_REAL_ENGINE = ("logprob", "top_logprobs")
"""The fields that an engine which plays tokens back cannot give as the night's engine did."""


@dataclass(frozen=True)
class Decoder:
    """What the cross-check has to know of the recorded model."""

    decode: Callable[[Iterable[int]], str]
    end_ids: Collection[int] = ()
    date_formats: Collection[str] = ()
    """The formats in which the chat template writes the current date."""
    called_for: Callable[[Json], CalledFor] = lambda request: CalledFor({}, ())
    render: Callable[[Json], str | None] = lambda request: None
    """Gives the chat template's own rendering of a request, where that can be had."""

    def undated(self, tokens: TurnTokens) -> str:
        return without_dates(self.decode(tokens.prompt), tokens.day, self.date_formats)

    def same_prompt(self, first: TurnTokens, second: TurnTokens) -> bool:
        if first.prompt == second.prompt:
            return True
        return self.decode(first.prompt) != self.decode(second.prompt) and self.undated(first) == self.undated(second)


@dataclass(frozen=True)
class Reading:
    """What one frontend made of a recorded turn."""

    exchange: Exchange
    streamed: bool
    tokens: TurnTokens | None
    """What its engine got, or None if the request never reached the engine."""
    is_from_the_run: bool = False
    """Whether it is taken from the recording, so that a real engine stood behind it."""

    @functools.cached_property
    def document(self) -> Json:
        wire = WIRES[self.exchange.wire]
        return {} if self.exchange.error else wire.document(self.exchange.response, streamed=self.streamed)

    @functools.cached_property
    def comparable(self) -> Json:
        document: Json = fields.without_generated(self.document)
        return document

    @functools.cached_property
    def reply(self) -> Reply | None:
        return next(iter(WIRES[self.exchange.wire].replies_in(self.document)), None)

    @property
    def shown(self) -> Reply | str:
        """The reply, or else the error."""
        return self.reply or contract.failure(self.exchange).detail


Readings = Mapping[Role, Reading]


class _Read(NamedTuple):
    """A reading, and the same as a turn with the faults that it shows by itself."""

    reading: Reading
    turn: Turn


@dataclass
class TurnCheck:
    """Judges the readings of one recorded turn. Prompts are decoded only if they differ."""

    exchange: Exchange
    recorded: TurnTokens
    decoder: Decoder
    rules: CrossCheckRules = dataclasses.field(default_factory=CrossCheckRules)
    catalogue: FaultCatalogue = dataclasses.field(default_factory=lambda: BUILT_IN_FAULTS)
    compares_replies: bool = True
    """False if no output is known, so that the engines write a filler. Only their inputs and the status then count."""
    _judged: dict[tuple[object, ...], list[Fault]] = dataclasses.field(default_factory=dict, init=False)

    @functools.cached_property
    def request(self) -> Request:
        return WIRES[self.exchange.wire].read_request(self.exchange.request)

    @functools.cached_property
    def as_recorded(self) -> Reading:
        tokens = self.recorded if self.compares_replies else None
        return Reading(self.exchange, self.request.streamed, tokens, is_from_the_run=True)

    @functools.cached_property
    def was_cut(self) -> bool:
        if self.as_recorded.reply is None:
            return self.compares_replies and len(self.recorded.output) == self.request.max_tokens
        return checks.was_cut(self.request, self.as_recorded.reply)

    @functools.cached_property
    def written(self) -> ModelText:
        decode = self.decoder.decode
        end_token = decode([last for last in self.recorded.output[-1:] if last in self.decoder.end_ids])
        return ModelText.of(decode(self.recorded.output), self.request, decode(self.recorded.prompt[-16:]), end_token)

    def is_answered(self, reading: Reading) -> bool:
        """Whether a frontend took the request. It may fail on a filler that its own grammar would have ruled out."""
        is_excused = not self.compares_replies and reading.tokens is not None and asks_for_a_grammar(self.request)
        return bool(reading.reply or is_excused)

    def findings(self, whole: Readings, streamed: Readings) -> list[Finding]:
        """Find all that differs. An arm that is taken from the recording has only the reading that it gave then."""
        wholes, streams = map(self._reads, (whole, streamed))
        found: dict[tuple[Role | None, str, str | None, tuple[str, ...], bool], Finding] = {}
        for readings, others in ((wholes, streams), (streams, wholes)):
            if "candidate" not in readings:
                continue
            is_alone = "baseline" not in readings
            for each in self._against_itself(readings, others) if is_alone else self._between(readings, others):
                trigger = tuple(condition for condition in each.fault.trigger if condition != triggers.STREAMED)
                found.setdefault((each.arm, each.fault.name, each.fault.kind, trigger, each.is_shared), each)
        return list(found.values())

    def _reads(self, readings: Readings) -> dict[Role, _Read]:
        reads: dict[Role, _Read] = {}
        if "candidate" in readings:
            reads["candidate"] = self._read("candidate", readings["candidate"])
        if baseline := readings.get("baseline"):
            # Nearly every turn is flawless and the same on both arms, and then one examination serves for both.
            twin = reads.get("candidate")
            is_twin = twin and not twin.turn.faults and self._is_the_same(baseline, twin.reading)
            reads["baseline"] = _Read(baseline, twin.turn) if twin and is_twin else self._read("baseline", baseline)
        return reads

    def _is_the_same(self, first: Reading, second: Reading) -> bool:
        if first.tokens is None or second.tokens is None or self.rules.without_an_engine:
            return False
        inputs = [(each.prompt, each.output, each.settings) for each in (first.tokens, second.tokens)]
        if not self.compares_replies:
            return inputs[0] == inputs[1] and self.is_answered(first)
        return inputs[0] == inputs[1] and json.dumps(first.comparable) == json.dumps(second.comparable)

    def _between(self, reads: Mapping[Role, _Read], others: Mapping[Role, _Read]) -> list[Finding]:
        """Hold the arms against each other. The referees are the model's text and, for a stream, its whole reply."""

        def proves(role: Role, misreading: Misreading) -> bool:
            ours, theirs = reads[role].turn.reply, reads[other(role)].turn.reply
            assert ours is not None
            assert theirs is not None
            own_whole = others[role].turn.reply if reads[role].reading.streamed and role in others else None
            if role == "candidate" and own_whole and are_alike(own_whole, theirs):
                return not self.was_cut
            return not self.was_cut and witness.proves(self.written, misreading, ours, theirs)

        def is_wholly_right() -> bool:
            reply = reads["candidate"].turn.reply
            is_known = self.compares_replies and not self.was_cut
            return reply is not None and is_known and witness.is_wholly_right(self.written, reply)

        if reads["baseline"].turn is reads["candidate"].turn:
            return []
        basis = dataclasses.replace(self._basis(reads.values()), proves=proves, is_wholly_right=is_wholly_right)
        return self._judge(reads["baseline"], reads["candidate"], basis)

    def _against_itself(self, reads: Mapping[Role, _Read], others: Mapping[Role, _Read]) -> list[Finding]:
        """Hold the candidate's stream against its own whole reply, or the reverse, where the baseline has only one."""
        read, own = reads["candidate"], others["candidate"]
        is_like_the_baseline = [have_one_reply(each.turn, others["baseline"].turn) for each in (read, own)]
        if is_like_the_baseline == [True, False]:
            own = own._replace(turn=others["baseline"].turn.model_copy(update={"engine": own.turn.engine}))
        has_no_usage = any(each.reading.streamed and not each.reading.document.get("usage") for each in (read, own))
        basis = self._basis([own, read])
        basis = dataclasses.replace(
            basis,
            is_one_stack=False,
            differ_on_purpose=False,
            uncompared=(*basis.uncompared, "object", *(["usage"] if has_no_usage else [])),
            proves=lambda role, misreading: role == "candidate" and not self.was_cut,
        )
        return [each for each in self._judge(own, read, basis, credit=False) if not each.is_shared]

    def _basis(self, reads: Iterable[_Read]) -> Basis:
        is_from_the_run = any(each.reading.is_from_the_run for each in reads)
        return Basis(
            self.request,
            is_one_stack=self.rules.is_one_stack and not is_from_the_run,
            differ_on_purpose=self.rules.prompts_may_differ,
            uncompared=_OF_A_REAL_ENGINE if is_from_the_run else (),
        )

    def _judge(self, baseline: _Read, candidate: _Read, basis: Basis, *, credit: bool = True) -> list[Finding]:
        first, second = self._with_prompts(baseline, candidate)
        if not credit:
            shared = [fault for fault in first.faults if any(fault.kind == each.kind for each in second.faults)]
            first = first.model_copy(update={"faults": tuple(shared)})
        if not judge(first, second, dataclasses.replace(basis, proves=_nothing_is_proven)):
            return []
        # Only a turn with a finding is worth decoding.
        streamed = candidate.reading.streamed
        conditions = triggers.of_turn(self.request, self.written, streamed=streamed, was_cut=self.was_cut)
        second = second.model_copy(update={"conditions": conditions})
        return judge(first, second, dataclasses.replace(basis, end_token=self.written.end_token))

    def _read(self, role: Role, reading: Reading) -> _Read:
        engine = self._engine_input(role, reading.tokens) if reading.tokens else None
        if not self.compares_replies and self.is_answered(reading):
            faults = tuple(self._faults_of_the_settings(engine)) if engine else ()
            return _Read(reading, Turn(reply=Reply(), faults=faults, engine=engine, status=200))
        faults = tuple(self._own_faults(reading, engine))
        document = reading.comparable if reading.reply else None
        turn = Turn(
            reply=reading.reply, faults=faults, engine=engine, status=reading.exchange.status, document=document
        )
        return _Read(reading, turn)

    @functools.cached_property
    def _called_for(self) -> CalledFor:
        return self.decoder.called_for(request_in(self.exchange.request))

    def _engine_input(self, role: Role, tokens: TurnTokens) -> EngineInput:
        is_shown = tokens.settings is not None and role not in self.rules.without_an_engine
        return EngineInput(
            prompt=None,
            settings=with_effect(tokens.settings or {}, self.decoder.end_ids) if is_shown else None,
            called_for=with_effect(self._called_for.settings, self.decoder.end_ids),
            needs_a_grammar=asks_for_a_grammar(self.request) is not None,
            token_counts=(len(tokens.prompt), len(tokens.output)),
        )

    def _own_faults(self, reading: Reading, engine: EngineInput | None) -> Iterator[Fault]:
        """Yield what the referees hold against one reading, whatever the other arm made of the turn."""
        reply, request = reading.reply, self.request
        if reply is None:
            yield contract.failure(reading.exchange)
            return
        yield from contract.breaches(reading.exchange)
        yield from self.catalogue.added.shown_by(request, reply)
        yield from contract.bad_call_ids(request, reply)
        if self.rules.strict and not self.was_cut:
            yield from self._plain_misreadings(reply)
        if engine is None:
            return
        prompt_tokens, written = engine.token_counts
        # A frontend may leave the end token out, and may have stopped reading at a stop string or at its own limit.
        total = (written or 0) * request.choices
        counts = range(1 if request.stop or self.was_cut else total - request.choices, total + 1) if total else None
        yield from contract.miscounts(reply, reading.document, prompt_tokens, counts)
        yield from self._faults_of_the_settings(engine)

    def _faults_of_the_settings(self, engine: EngineInput) -> Iterator[Fault]:
        if engine.settings is not None:
            yield from settings_changes(engine.called_for, engine.settings, self._called_for.named)
            if (wanted := asks_for_a_grammar(self.request)) and "grammar" not in engine.settings:
                yield missing_grammar(wanted, "the engine got none")

    def _plain_misreadings(self, reply: Reply) -> list[Fault]:
        """Most readings of a turn have the same reply, which is therefore judged once."""
        meaning = (reply.content, reply.reasoning, reply.finish, *call_meanings(reply.calls))
        if meaning not in self._judged:
            self._judged[meaning] = list(witness.plain_misreadings(self.written, reply))
        return self._judged[meaning]

    def _with_prompts(self, baseline: _Read, candidate: _Read) -> tuple[Turn, Turn]:
        """Return both turns, with their decoded prompts if those differ."""
        first, second = baseline.reading.tokens, candidate.reading.tokens
        if first is None or second is None or self.decoder.same_prompt(first, second):
            return baseline.turn, candidate.turn
        pairs = enumerate(zip(first.prompt, second.prompt, strict=False))
        place = next((place for place, ids in pairs if ids[0] != ids[1]), len(first.prompt))
        own_texts = tuple(WIRES[self.exchange.wire].own_texts(self.exchange.request))

        def with_prompt(turn: Turn, tokens: TurnTokens) -> Turn:
            assert turn.engine is not None
            nearby = [self.decoder.decode([token]) for token in tokens.prompt[max(place - 2, 0) : place + 4]]
            prompt, rendered = self.decoder.undated(tokens), self._rendered
            known: dict[str, Any] = {"prompt": prompt, "own_texts": own_texts}
            known["prompt_ids"] = f"{nearby} (ids {tokens.prompt[place : place + 4].tolist()})"
            known["matches_template"] = None if rendered is None else prompt == rendered
            return turn.model_copy(update={"engine": turn.engine.model_copy(update=known)})

        return with_prompt(baseline.turn, first), with_prompt(candidate.turn, second)

    @functools.cached_property
    def _rendered(self) -> str | None:
        rendered = self.decoder.render(request_in(self.exchange.request))
        return rendered and without_dates(rendered, datetime.date.today(), self.decoder.date_formats)


def _nothing_is_proven(role: Role, misreading: Misreading) -> bool:
    return False
