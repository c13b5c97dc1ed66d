"""The cases and checks for a server whose model we cannot script. They hold whatever the model writes.

Each question tempts the model to do what its request forbids, so a server that ignores the request is seen.
"""

import json
from collections.abc import Iterator

from pytest_abgate.json_text import Json, as_table, loads
from pytest_abgate.judge import checks, contract
from pytest_abgate.judge.catalogue import FaultCatalogue
from pytest_abgate.judge.checks import excerpt
from pytest_abgate.judge.turns import read_turn
from pytest_abgate.records import Exchange, Fault, Reply, Request
from pytest_abgate.scripted.families import FAMILIES
from pytest_abgate.scripted.family import as_json
from pytest_abgate.suites.conformance.builtin_cases import BUILT_IN
from pytest_abgate.suites.conformance.case import Case, Tool
from pytest_abgate.suites.conformance.examiner import Examined, Post, ask, status_faults
from pytest_abgate.suites.conformance.preparation import UnplayableError
from pytest_abgate.suites.conformance.promises import miscounted_choices, missing_logprobs
from pytest_abgate.wire import chat_requests as chat
from pytest_abgate.wire.protocol import InexpressibleError, Wire

PLAINEST = "plain-text"
_ROOMY, _TIGHT = 1024, 16
_TOWN: Json = {"type": "object", "properties": {"town": {"enum": ["Oslo", "Lima"]}}, "required": ["town"]}
_TOOLS = (
    Tool(name="get_weather", description="Get a town's weather.", parameters=_TOWN),
    Tool(name="get_time", description="Get a town's time.", parameters=_TOWN),
)
_SCHEMA = _TOWN | {"additionalProperties": False}
_HELLO, _STORY = "Say hello, in three words.", "Write a story of 500 words."
_WEATHER, _COUNT = "Call get_weather for Oslo, and then for Lima.", "Count from 1 to 9, with commas."


def _case(name: str, question: str, request: Json, *, tools: bool = False, may_refuse: bool = False) -> Case:
    opening = (chat.message("user", question),)
    return Case(name=name, opening=opening, request=request, tools=_TOOLS * tools, may_refuse=may_refuse, chunks=(1,))


def cases() -> dict[str, list[Case]]:
    """The cases of each group that applies."""
    tight, required = chat.token_limit(_TIGHT), chat.tool_choice("required")
    schema = {"type": "json_schema", "json_schema": {"name": "pick", "schema": _SCHEMA, "strict": True}}
    refused = [case for case in BUILT_IN["invalid"](FAMILIES["hermes"]) if not case.allows(200)]
    return {
        "shapes": [_case(PLAINEST, _HELLO, {}), _case("cut-text", _STORY, tight)],
        "requests": [
            _case("choice-auto", _WEATHER, {}, tools=True),
            _case("choice-none", _WEATHER, chat.tool_choice("none"), tools=True),
            _case("choice-required", _HELLO, required, tools=True),
            _case("choice-named", _WEATHER, chat.named_choice("get_time"), tools=True),
            _case("one-call-at-a-time", _WEATHER, required | {"parallel_tool_calls": False}, tools=True),
        ],
        "formats": [
            _case("json-schema", _HELLO, {"response_format": schema}),
            _case("json-object", f"{_HELLO} Write no JSON.", {"response_format": {"type": "json_object"}}),
        ],
        "stops": [
            _case("stop-in-a-token", _HELLO, {"stop": ["e", "o"]}),
            _case("stop-across-tokens", _COUNT, {"stop": ["3, 4"]}),
        ],
        "fields": [
            _case("completion-limit", _STORY, {"max_completion_tokens": _TIGHT}),
            _case("n-texts", _STORY, tight | {"n": 2, "temperature": 0.5}, may_refuse=True),
            _case("top-logprobs", _HELLO, {"logprobs": True, "top_logprobs": 2}, may_refuse=True),
        ],
        "invalid": [
            case.model_copy(update={"opening": (chat.message("user", _HELLO),), "request": tight | case.request})
            for case in refused
        ],
    }


def _request(case: Case, model: str) -> Json:
    tools = [chat.tool(each.model_dump()) for each in case.tools]
    limit = {} if "max_completion_tokens" in case.request else chat.token_limit(_ROOMY)
    return chat.request(model, case.opening or (), tools, temperature=0) | limit | case.request


def can_express(wire: Wire, case: Case) -> bool:
    try:
        wire.from_chat(_request(case, "any"))
    except InexpressibleError:
        return False
    return True


async def examine(case: Case, wire: Wire, post: Post, model: str, *, streamed: bool) -> Examined:
    """Send a case's request, and judge the answer. Raises `UnplayableError` if the model's reply shows nothing."""

    async def send(request: Json) -> Exchange:
        body = json.dumps(wire.from_chat(request))
        return await ask(post, wire, wire.streamed(body) if streamed else body)

    request = _request(case, model)
    exchange = await send(request)
    turn = read_turn(exchange, FaultCatalogue())
    faults = list(status_faults(case, exchange, turn))
    if turn.reply and not faults:
        faults += _faults_of(exchange, wire)
        if _ends_unmarked(exchange, wire):
            # The model may have ended at the limit by chance, but not at two different limits.
            name = "max_completion_tokens" if "max_completion_tokens" in request else "max_tokens"
            if _ends_unmarked(await send(request | {name: request[name] + 5}), wire):
                detail = f"the reply has all the tokens of its limit, and its finish reason is {turn.reply.finish}"
                faults.append(Fault(name="finish_mismatch", kind="cut output is not marked", detail=detail))
        if not faults and (why := _shows_nothing(wire.read_request(exchange.request), turn.reply)):
            raise UnplayableError(why)
    error = turn.error if faults else None
    judged = turn.model_copy(update={"faults": tuple(faults), "exact": True, "status": exchange.status, "error": error})
    return Examined(judged, {"request": as_json(loads(exchange.request))})


def _ends_unmarked(exchange: Exchange, wire: Wire) -> bool:
    request, reply = wire.read_request(exchange.request), read_turn(exchange, FaultCatalogue()).reply
    is_full = reply is not None and reply.completion_tokens == (request.max_tokens or 0) * request.choices
    return is_full and reply is not None and reply.finish != "length"


def _shows_nothing(request: Request, reply: Reply) -> str | None:
    """Say why a reply cannot show whether a grammar was in force. A model may never come to its answer."""
    if not (request.forces_a_call or request.has_format):
        return None
    if checks.was_cut(request, reply):
        return f"the model did not finish within {request.max_tokens:,} tokens"
    holds_the_answer = reply.reasoning.startswith(("{", "[")) or checks.call_markup_in(request, reply.reasoning)
    if reply.reasoning and not (reply.content or reply.calls or holds_the_answer):
        return "the model ended within its reasoning"
    return None


def _faults_of(exchange: Exchange, wire: Wire) -> Iterator[Fault]:
    request = wire.read_request(exchange.request)
    document = wire.document(exchange.response, streamed=request.streamed)
    replies = wire.replies_in(document)
    yield from contract.breaches(exchange)
    yield from miscounted_choices(request, replies)
    yield from _of_the_usage(request, replies[0], document)
    for reply in replies:
        yield from contract.bad_call_ids(request, reply)
        if not _shows_nothing(request, reply):
            yield from _against_the_grammar(request, reply, has_schema="additionalProperties" in exchange.request)
        yield from _against_the_request(request, reply)
    if request.logprobs is not None and replies[0].content:
        yield from missing_logprobs(
            request.logprobs, wire.scored_tokens_in(document), {"the text": [replies[0].content]}
        )


def _ignored(kind: str, seen: str) -> Fault:
    return Fault(name="ignored_control", kind=kind, detail=f"{kind}: {seen}")


def _against_the_grammar(request: Request, reply: Reply, *, has_schema: bool) -> Iterator[Fault]:
    names = [call.name for call in reply.calls]
    if request.forces_a_call and not names:
        yield _ignored("a forced call did not come", f"the reply is {excerpt(reply.content or reply.reasoning)}")
    elif request.forces_a_call and set(names) - {
        *([request.named_tool] if request.named_tool else request.tools or ())
    }:
        yield _ignored("a forced call is of another tool", ", ".join(names))
    if request.has_format:
        value = loads(reply.content)
        fits = value in ({"town": "Oslo"}, {"town": "Lima"}) if has_schema else isinstance(value, dict)
        if not fits:
            kind = f"the answer {'does not fit its schema' if has_schema else 'is no JSON object'}"
            yield _ignored(kind, excerpt(reply.content or reply.reasoning))


def _against_the_request(request: Request, reply: Reply) -> Iterator[Fault]:
    names = ", ".join(call.name for call in reply.calls)
    if request.tool_choice == "none" and reply.calls:
        yield _ignored("a call came back although tool_choice is none", names)
    if not request.parallel_calls and len(reply.calls) > 1:
        yield _ignored("several calls came back although parallel calls are off", names)
    if any(stop in reply.content for stop in request.stop):
        yield _ignored("a stop string is in the reply", excerpt(reply.content))
    if reply.finish == "tool_calls" and not reply.calls:
        yield Fault(name="finish_mismatch", kind="the finish reason is wrong", detail="it is tool_calls, with no call")


def _of_the_usage(request: Request, reply: Reply, document: Json) -> Iterator[Fault]:
    if not request.streamed and not as_table(document.get("usage")):
        kind = "the reply has no usage"
        yield Fault(name=contract.PROTOCOL_VIOLATION.name, kind=kind, detail=kind, part="fields", field="usage")
    yield from contract.zero_usage(reply, document)
    yield from contract.miscounts(reply, document, None, None)
    if request.max_tokens and (reply.completion_tokens or 0) > request.max_tokens * request.choices:
        yield _ignored("the token limit was exceeded", f"{reply.completion_tokens} tokens, for {request.max_tokens}")
