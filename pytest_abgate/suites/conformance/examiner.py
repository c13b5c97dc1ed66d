"""Sends a prepared case to one arm, asks the arm's engine what it saw, and judges the answer."""

import dataclasses
import datetime
import json
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import NamedTuple

from pytest_abgate.json_text import loads
from pytest_abgate.judge import contract, fields, triggers
from pytest_abgate.judge.catalogue import FaultCatalogue
from pytest_abgate.judge.model_text import ModelText
from pytest_abgate.judge.prompts import TEXT_IS_MISSING, date_formats, without_dates
from pytest_abgate.judge.replies import misreadings
from pytest_abgate.judge.settings import asks_for_a_grammar, settings_changes, with_effect
from pytest_abgate.judge.turns import read_turn
from pytest_abgate.records import Call, EngineInput, Exchange, Fault, Reply, Turn
from pytest_abgate.scripted import sampling
from pytest_abgate.scripted.card import STAND_IN
from pytest_abgate.scripted.cue import Cue
from pytest_abgate.scripted.family import as_json
from pytest_abgate.scripted.generation import FORBIDDEN, EngineReport
from pytest_abgate.suites.conformance.case import CUE, Case
from pytest_abgate.suites.conformance.preparation import AT_ONCE, Prepared, UnplayableError
from pytest_abgate.suites.conformance.promises import PROMISES, Answered, changes_from_chat, fields_are_as_expected
from pytest_abgate.tap.endpoint import Answer
from pytest_abgate.wire import chat_requests as chat
from pytest_abgate.wire.chat import CHAT
from pytest_abgate.wire.completions import COMPLETIONS
from pytest_abgate.wire.protocol import Wire
from pytest_abgate.wire.streams import decode_events

Post = Callable[[Wire, str], Awaitable[tuple[int, str]]]
"""Sends a request's body to the arm through an API, and returns the status and the body of its answer."""


class UnaskedGrammarError(UnplayableError):
    """The engine got a grammar that the request does not call for, and that forbids the case's output."""


class Examined(NamedTuple):
    """What one arm made of a case, and what a bug report on that needs, by heading."""

    turn: Turn
    evidence: dict[str, str]


async def examine(prepared: Prepared, post: Post, name: str, chunk: int | None) -> Examined:
    """Play a case whole, or streamed in chunks of this size. Raises `UnplayableError` if the engine cannot write it."""
    cue = prepared.cue(name, chunk)
    exchange = await ask(post, prepared.wire, prepared.body(cue, streamed=chunk is not None))
    examined = _examined(prepared, cue, exchange, await _recall(prepared, post, cue))
    return examined if prepared.wire in (CHAT, COMPLETIONS) else await _against_chat(examined, prepared, post, cue)


async def _against_chat(examined: Examined, prepared: Prepared, post: Post, cue: Cue) -> Examined:
    """Hold the prompt of another API against the one that the same arm makes of Chat Completions.

    The turn keeps the latter, which is the one that can be compared with the other arm's.
    """
    turn, engine = examined.turn, examined.turn.engine
    if engine is None or prepared.case.is_invalid:
        return examined
    twin = dataclasses.replace(prepared, wire=CHAT)
    await post(CHAT, twin.body(cue, streamed=False))
    through_chat = _input(twin, cue, await _report_on(twin, post, cue)) or EngineInput(prompt=None)
    faults = turn.faults
    is_a_stand_in = STAND_IN in (through_chat.prompt or "")
    if not is_a_stand_in and not any(fault.kind == TEXT_IS_MISSING for fault in faults):
        faults += tuple(changes_from_chat(prepared, through_chat, engine))
    engine = engine.model_copy(update=through_chat.model_dump(include={"prompt", "prompt_ids", "matches_template"}))
    return examined._replace(turn=turn.model_copy(update={"faults": faults, "engine": engine}))


async def examine_every_cut(prepared: Prepared, post: Post, name: str) -> Examined:
    """Stream a case in two chunks, cut at each place in turn. Return the first that fails, with all the faults."""
    cue = prepared.cue(name, AT_ONCE, first_chunk=1)
    exchange = await ask(post, prepared.wire, prepared.body(cue, streamed=True))
    report = await _recall(prepared, post, cue)
    results = [_examined(prepared, cue, exchange, report)]
    # The other cuts have other cues, and so their prompts have other lengths.
    uncounted = dataclasses.replace(report, prompt_tokens=None) if report else None
    for place in range(2, report.output_tokens if report else len(prepared.model.encode(prepared.written))):
        other = await ask(
            post, prepared.wire, prepared.body(prepared.cue(name, AT_ONCE, first_chunk=place), streamed=True)
        )
        results.append(_examined(prepared, cue, other, uncounted))
    failed = [(place, each) for place, each in enumerate(results, start=1) if each.turn.faults]
    if not failed:
        return results[0]
    faults = _first_of_each_kind(fault for _, each in failed for fault in each.turn.faults)
    turn, evidence = failed[0][1]
    places = f"{', '.join(str(place) for place, _ in failed)} of {len(results)}"
    return Examined(turn.model_copy(update={"faults": faults}), evidence | {"fails when cut after token": places})


async def ask(post: Post, wire: Wire, body: str) -> Exchange:
    status, response = await post(wire, body)
    error = Answer(status, response.encode()).error
    return Exchange(party="agent", wire=wire.name, request=body, status=status, response=response, error=error)


async def _report_on(prepared: Prepared, post: Post, cue: Cue) -> EngineReport | None:
    question = chat.message("user", str(Cue(cue.id, recall=True, chunk=AT_ONCE)))
    _, response = await post(CHAT, json.dumps(chat.request(prepared.request.get("model", ""), [question])))
    return EngineReport.found_in(response)


async def _recall(prepared: Prepared, post: Post, cue: Cue) -> EngineReport | None:
    report = await _report_on(prepared, post, cue)
    if report and report.obstacle:
        if report.obstacle != FORBIDDEN:
            raise UnplayableError(report.obstacle)
        if not asks_for_a_grammar(prepared.read):
            raise UnaskedGrammarError(report.obstacle)
        if prepared.case.is_open:
            raise UnplayableError(report.obstacle)
    return report


def _examined(prepared: Prepared, cue: Cue, exchange: Exchange, report: EngineReport | None) -> Examined:
    case, streamed = prepared.case, bool(loads(exchange.request).get("stream"))
    turn, engine = read_turn(exchange, FaultCatalogue()), _input(prepared, cue, report)
    document = prepared.wire.document(exchange.response, streamed=streamed and exchange.status == 200)
    answered = Answered(prepared, document, prepared.wire.replies_in(document), report)
    faults = list(status_faults(case, exchange, turn))
    if report and report.obstacle:
        # The engine had no token that it might write, so whatever the frontend answered says no more than this.
        kind = f"the grammar for {asks_for_a_grammar(prepared.read)} forbids the right answer"
        faults = [Fault(name="ignored_control", kind=kind, detail=kind, part="settings", field="grammar")]
    elif turn.reply and not faults:
        faults += _reply_faults(answered, exchange)
        if engine and engine.settings is not None and not case.is_invalid:
            _, named = sampling.called_for(loads(exchange.request), {})
            faults += settings_changes(engine.called_for, engine.settings, named)
    is_refused = case.may_refuse and not turn.reply
    if (not faults or turn.reply) and prepared.is_in_its_own_api and not is_refused:
        faults += fields_are_as_expected(case.fields, document)
    prompt = (report and report.prompt) or prepared.prompt or ""
    written = ModelText.of(report.wrote if report else prepared.written, prepared.read, prompt, end_token="")
    changes = {
        "faults": _first_of_each_kind(faults),
        "exact": True,
        "engine": engine,
        "status": exchange.status,
        "document": fields.without_generated(document) if turn.reply else None,
        "conditions": triggers.of_turn(prepared.read, written, streamed=streamed, was_cut=case.cut is not None),
    }
    if not turn.reply and case.allows(exchange.status or 0) and exchange.status != 200:
        changes["error"] = None
    return Examined(turn.model_copy(update=changes), _evidence(answered, exchange, streamed=streamed))


def _first_of_each_kind(faults: Iterable[Fault]) -> tuple[Fault, ...]:
    first: dict[tuple[object, ...], Fault] = {}
    for each in faults:
        first.setdefault((each.name, each.kind, each.trigger), each)
    return tuple(first.values())


def status_faults(case: Case, exchange: Exchange, turn: Turn) -> Iterator[Fault]:
    status = exchange.status or 0
    if status == 200 and turn.reply and not case.allows(200):
        kind = "an invalid request was accepted"
        detail = f"{kind}: {as_json(case.request)[:160]}"
        yield Fault(name=contract.PROTOCOL_VIOLATION.name, kind=kind, detail=detail, part="status")
    elif not turn.reply and (status == 200 or not case.allows(status)):
        yield contract.failure(exchange, is_valid=not case.is_invalid)


def _reply_faults(answered: Answered, exchange: Exchange) -> Iterator[Fault]:
    prepared, request = answered.prepared, answered.prepared.read
    owes_reasoning = prepared.wire.owes_reasoning(loads(exchange.request))
    for reply in answered.replies:
        if prepared.case.cut and reply.finish != "length":
            detail = f"finish_reason is {reply.finish}, not length"
            yield Fault(name="finish_mismatch", kind="cut output is not marked", detail=detail)
        if not prepared.case.is_open:
            expected = _expected_reply(answered, reply, owes_reasoning=owes_reasoning)
            yield from (each.fault for each in misreadings(request, reply, expected))
            # What a user's check sees in the right reply too is the model's doing.
            of_the_model = {each.name for each in prepared.added_faults.shown_by(request, expected)}
            yield from (f for f in prepared.added_faults.shown_by(request, reply) if f.name not in of_the_model)
        elif prepared.case.calls_are_due:
            due = reply.model_copy(update={"calls": _expected_reply(answered, reply, owes_reasoning=False).calls})
            yield from (each.fault for each in misreadings(request, reply, due))
        yield from contract.bad_call_ids(request, reply)
    for promise in PROMISES:
        yield from promise(answered)
    yield from contract.breaches(exchange)


def _expected_reply(answered: Answered, reply: Reply, *, owes_reasoning: bool) -> Reply:
    """Make the right reply to a case. Where several forms are right, it takes the one that `reply` has."""
    meant, request = answered.meant, answered.prepared.read
    reasoning = (meant.reasoning + meant.between).strip()
    # Nothing says what goes between two pieces of reasoning.
    is_joined = bool(meant.between) and "".join(reply.reasoning.split()) == "".join(reasoning.split())
    is_left_out = not (reply.reasoning or owes_reasoning) and reasoning not in reply.content
    may_say_stop = not meant.calls or (request.tool_choice == "named" and reply.finish == "stop")
    return Reply(
        content=(meant.text + meant.after).strip(),
        reasoning=reply.reasoning if is_joined or is_left_out else reasoning,
        calls=tuple(Call(name=call.name, arguments=json.dumps(call.arguments), id="due") for call in meant.calls),
        finish="stop" if may_say_stop else "tool_calls",
    )


def _input(prepared: Prepared, cue: Cue, report: EngineReport | None) -> EngineInput | None:
    if report is None:
        return None
    model, formats = prepared.model, date_formats([prepared.model.card.template or ""])
    # A prompt of Completions is held against its request, and is nothing like one that a template makes.
    prompt, ids, grammar = None if prepared.wire is COMPLETIONS else report.prompt, report.prompt_ids, None
    if prompt is not None:
        dated = prompt.replace(str(cue), CUE)
        prompt = without_dates(dated, datetime.date.today(), formats)
        ids = ids if prompt == dated else None
    if report.prompt_ids:
        start = "from the first token" if report.grammar_from == 0 else "after the reasoning"
        grammar = "no grammar" if report.grammar_from is None else f"a grammar {start}"
    rendered = prepared.prompt and without_dates(prepared.prompt, datetime.date.today(), formats)
    called_for, _ = sampling.called_for(prepared.sent, model.sampling_defaults)
    if prepared.case.is_invalid:
        called_for = report.settings or {}  # A server that takes such a request may make of it what it likes.
    return EngineInput(
        prompt=prompt,
        prompt_ids=ids,
        own_texts=tuple(CHAT.own_texts(json.dumps(prepared.request))),
        grammar=grammar,
        settings=None if report.settings is None else with_effect(report.settings, model.end_ids),
        called_for=with_effect(called_for, model.end_ids),
        needs_a_grammar=asks_for_a_grammar(prepared.read) is not None,
        token_counts=(report.prompt_tokens, report.output_tokens),
        matches_template=None if rendered is None else prompt == rendered,
    )


def _evidence(answered: Answered, exchange: Exchange, *, streamed: bool) -> dict[str, str]:
    prepared, report = answered.prepared, answered.report
    written = report.wrote if report else prepared.written
    if prepared.case.cut:
        written = prepared.model.first_tokens(written, prepared.read.max_tokens or 0)
    evidence = {
        "the model wrote": as_json(written),
        "request": as_json(loads(exchange.request)),
        "expected": _expected(answered),
    }
    if report and report.grammar_from is not None:
        evidence["the grammar applied from token"] = str(report.grammar_from)
    if streamed and exchange.status == 200:
        evidence["the stream's chunks"] = " ".join(
            _without_envelope(each.data) for each in decode_events(exchange.response)
        )
    return evidence


def _without_envelope(data: str) -> str:
    """Shorten a chunk to its choices, since the rest is the same in all chunks."""
    chunk = loads(data)
    return as_json(chunk["choices"]) if isinstance(chunk, dict) and chunk.get("choices") else data


def _expected(answered: Answered) -> str:
    case, meant = answered.prepared.case, answered.meant
    if case.is_invalid:
        return f"the status {' or '.join(case.status)}"
    if case.cut:
        return "finish_reason length; beyond that, no one answer is right"
    if case.open:
        return "no one answer is right"
    calls = [{"name": call.name, "arguments": call.arguments} for call in meant.calls]
    reply = {"reasoning": meant.reasoning + meant.between, "content": meant.text + meant.after, "tool_calls": calls}
    return as_json(reply | case.fields)
