"""Sends a prepared case to one arm, asks the arm's engine what it saw, and judges the answer."""

import dataclasses
import datetime
import json
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from pytest_abgate.diagnose.cross_check.prompts import date_formats, without_dates
from pytest_abgate.diagnose.engine_inputs import TEXT_IS_MISSING
from pytest_abgate.diagnose.protocol import PROTOCOL_VIOLATION
from pytest_abgate.diagnose.turns import read_turn
from pytest_abgate.records import EngineInput, Exchange, Fault, Turn
from pytest_abgate.scripted.cue import Cue
from pytest_abgate.scripted.engine_report import EngineReport
from pytest_abgate.scripted.family import as_json
from pytest_abgate.suites.conformance import judge
from pytest_abgate.suites.conformance.own_prompt import changes_from_chat
from pytest_abgate.suites.conformance.preparation import AT_ONCE, CUE, Prepared, UnplayableError
from pytest_abgate.suites.conformance.promises import PROMISES, Answered, fields_are_as_expected
from pytest_abgate.tap.endpoint import Answer
from pytest_abgate.wire import chat_requests as chat
from pytest_abgate.wire.chat import CHAT
from pytest_abgate.wire.json_text import loads
from pytest_abgate.wire.protocol import Wire
from pytest_abgate.wire.sse import decode_events

Post = Callable[[Wire, str], Awaitable[tuple[int, str]]]
"""Sends a request's body to the arm through an API, and returns the status and the body of its answer."""


class Examined(NamedTuple):
    """What one arm made of a case, and what a bug report on that needs, by heading."""

    turn: Turn
    evidence: dict[str, str]


async def examine(prepared: Prepared, post: Post, name: str, chunk: int | None) -> Examined:
    """Play a case whole, or streamed in chunks of this size. Raises `UnplayableError` if the engine cannot write it."""
    cue = prepared.cue(name, chunk)
    exchange = await _ask(post, prepared.wire, prepared.body(cue, streamed=chunk is not None))
    examined = _examined(prepared, cue, exchange, await _recall(prepared, post, cue))
    return examined if prepared.wire is CHAT else await _against_chat(examined, prepared, post, cue)


async def _against_chat(examined: Examined, prepared: Prepared, post: Post, cue: Cue) -> Examined:
    """Hold the prompt of another API against the one that the same arm makes of Chat Completions."""
    turn, engine = examined.turn, examined.turn.engine
    if engine is None or prepared.case.is_invalid or any(fault.kind == TEXT_IS_MISSING for fault in turn.faults):
        return examined
    twin = dataclasses.replace(prepared, wire=CHAT)
    await post(CHAT, twin.body(cue, streamed=False))
    through_chat = _input(twin, cue, await _report_on(twin, post, cue))
    changes = changes_from_chat(prepared, through_chat, engine) if through_chat else ()
    return examined._replace(turn=turn.model_copy(update={"faults": (*turn.faults, *changes)}))


async def examine_every_cut(prepared: Prepared, post: Post, name: str) -> Examined:
    """Stream a case in two chunks, cut at each place in turn. Return the first that fails, with all the faults."""
    cue = prepared.cue(name, AT_ONCE, first_chunk=1)
    exchange = await _ask(post, prepared.wire, prepared.body(cue, streamed=True))
    report = await _recall(prepared, post, cue)
    results = [_examined(prepared, cue, exchange, report)]
    # The other cuts have other cues, and so their prompts have other lengths.
    uncounted = dataclasses.replace(report, prompt_tokens=None) if report else None
    for place in range(2, report.output_tokens if report else len(prepared.model.encode(prepared.written))):
        other = await _ask(
            post, prepared.wire, prepared.body(prepared.cue(name, AT_ONCE, first_chunk=place), streamed=True)
        )
        results.append(_examined(prepared, cue, other, uncounted))
    failed = [(place, each) for place, each in enumerate(results, start=1) if each.turn.faults]
    if not failed:
        return results[0]
    faults = judge.first_of_each_kind(fault for _, each in failed for fault in each.turn.faults)
    turn, evidence = failed[0][1]
    places = f"{', '.join(str(place) for place, _ in failed)} of {len(results)}"
    return Examined(turn.model_copy(update={"faults": faults}), evidence | {"fails when cut after token": places})


async def _ask(post: Post, wire: Wire, body: str) -> Exchange:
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
        raise UnplayableError(report.obstacle)
    return report


def _examined(prepared: Prepared, cue: Cue, exchange: Exchange, report: EngineReport | None) -> Examined:
    case, streamed = prepared.case, bool(loads(exchange.request).get("stream"))
    turn = read_turn(exchange)
    document = prepared.wire.document(exchange.response, streamed=streamed and exchange.status == 200)
    answered = Answered(prepared, document, prepared.wire.replies_in(document), report)
    faults = list(_status_faults(prepared, exchange, turn))
    if turn.reply and not faults:
        faults += _reply_faults(answered, exchange)
    if not faults or turn.reply:
        faults += fields_are_as_expected(case.fields, document)
    changes = {"faults": judge.first_of_each_kind(faults), "exact": True, "engine": _input(prepared, cue, report)}
    if not turn.reply and case.allows(exchange.status or 0) and exchange.status != 200:
        changes["error"] = None
    return Examined(turn.model_copy(update=changes), _evidence(answered, exchange, streamed=streamed))


def _status_faults(prepared: Prepared, exchange: Exchange, turn: Turn) -> Iterator[Fault]:
    status, is_valid = exchange.status or 0, prepared.case.allows(200)
    if status == 200 and not turn.reply:
        is_event = prepared.wire.stream_error(exchange.response)
        kind = "a stream has an error event" if is_event else "the answer holds no completion"
        yield Fault(name="http_error", kind=kind, detail=turn.error or kind)
    elif status == 200 and not is_valid:
        kind = "an invalid request was accepted"
        yield Fault(name=PROTOCOL_VIOLATION.name, kind=kind, detail=f"{kind}: {as_json(prepared.case.request)[:160]}")
    elif not prepared.case.allows(status):
        kind = f"{'an invalid' if prepared.case.is_invalid else 'a valid'} request got the status {status}"
        yield Fault(name="http_error", kind=kind, detail=exchange.error or kind)


def _reply_faults(answered: Answered, exchange: Exchange) -> Iterator[Fault]:
    prepared = answered.prepared
    owes_reasoning = prepared.wire.owes_reasoning(loads(exchange.request))
    for reply in answered.replies:
        yield from judge.faults(prepared.read, reply, prepared.case, answered.meant, owes_reasoning=owes_reasoning)
    for promise in PROMISES:
        yield from promise(answered)
    for breach in prepared.wire.breaches(exchange.request, exchange.response, thorough=True):
        yield Fault(name=PROTOCOL_VIOLATION.name, kind=breach.kind, detail=breach.detail)


def _input(prepared: Prepared, cue: Cue, report: EngineReport | None) -> EngineInput | None:
    if report is None:
        return None
    prompt, ids, grammar = report.prompt, report.prompt_ids, None
    if prompt is not None:
        dated = prompt.replace(str(cue), CUE)
        prompt = without_dates(dated, datetime.date.today(), date_formats([prepared.model.card.template or ""]))
        ids = ids if prompt == dated else None
    if report.prompt_ids:
        start = "from the first token" if report.grammar_from == 0 else "after the reasoning"
        grammar = "no grammar" if report.grammar_from is None else f"a grammar {start}"
    own_texts = tuple(CHAT.own_texts(json.dumps(prepared.request)))
    return EngineInput(prompt=prompt, prompt_ids=ids, own_texts=own_texts, grammar=grammar)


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
