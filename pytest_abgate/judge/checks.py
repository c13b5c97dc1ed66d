"""The faults that one reply shows by itself. They are checked in the order in which they stand here."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pytest_abgate.json_text import arguments_of, is_deeper_than, loads
from pytest_abgate.judge import markup
from pytest_abgate.judge.fault_type import REASONING_PARSER, TOOL_PARSER, fault
from pytest_abgate.limits import DEEPEST_NESTING
from pytest_abgate.records import Call, Fault, Reply, Request

UNPARSED_CALL_FAULTS = ("markup_in_content", "call_in_reasoning")


def excerpt(text: str, start: int = 0, length: int = 120) -> str:
    """Quote a part of a text as JSON, with an ellipsis if the text goes on."""
    quoted = json.dumps(text[start : start + length], ensure_ascii=False)
    return f"{quoted}…" if len(text) > start + length else quoted


def _models_own(pattern: re.Pattern[str], text: str, request: Request) -> re.Match[str] | None:
    """The first match that the model did not merely repeat from the user or a tool."""
    for found in pattern.finditer(text):
        if not request.supplies(found[0]):
            return found
    return None


def _json_call(text: str, request: Request) -> re.Match[str] | None:
    """Find JSON in the text that names an offered tool and has arguments."""
    if not _models_own(markup.JSON_ARGUMENTS, text, request):
        return None
    for found in markup.JSON_NAME.finditer(text):
        if request.tools is None or found[1] in request.tools:
            return found
    return None


def call_markup_in(request: Request, content: str) -> str | None:
    """Quote a call's markup in a reply's content, or return None if it holds none."""
    found = _models_own(markup.CALL, content, request) or _json_call(content, request)
    return f"the content holds {excerpt(content, found.start())}" if found else None


def strings_in(value: Any) -> Iterator[str]:
    """Yield every string inside a JSON value."""
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, str):
            yield each
        elif isinstance(each, list | dict):
            pending += each.values() if isinstance(each, dict) else each


def was_cut(request: Request, reply: Reply) -> bool:
    """Whether the token limit ended the reply. Some frontends say `tool_calls` even then, if they have read a call."""
    at_the_limit = request.max_tokens is not None and reply.completion_tokens == request.max_tokens
    return reply.finish == "length" or (at_the_limit and reply.finish == "tool_calls")


def _whole_calls(request: Request, reply: Reply) -> tuple[Call, ...]:
    """The calls that the model finished. In a reply that was cut, the last one may lack anything."""
    return reply.calls[:-1] if was_cut(request, reply) else reply.calls


def _holds_a_whole_call(text: str) -> bool:
    if markup.whole_call_at(text) is not None:
        return True
    # A family whose calls are bare JSON has no closing tag.
    bare = None if markup.CLOSABLE_CALL.search(text) else markup.JSON_CALL_START.search(text)
    try:
        return bare is not None and bool(json.JSONDecoder().raw_decode(text, bare.start()))
    except (ValueError, RecursionError):
        return False


def once_each(faults: Iterable[Fault]) -> tuple[Fault, ...]:
    """Keep the first fault of each name, since a reply counts only once for a fault."""
    first: dict[str, Fault] = {}
    for each in faults:
        first.setdefault(each.name, each)
    return tuple(first.values())


@fault(meaning="The reply is empty, and its reasoning holds a whole call", advice=REASONING_PARSER)
def call_in_reasoning(request: Request, reply: Reply) -> str | None:
    # Models draft calls while they think, so only a reply with nothing else in it counts.
    if reply.calls or reply.content or reply.finish == "length":
        return None
    start = markup.whole_call_at(reply.reasoning)
    if start is None and (found := _json_call(reply.reasoning, request)):
        start = found.start()
    return None if start is None else f"the reply is empty, and its reasoning holds {excerpt(reply.reasoning, start)}"


@fault(
    meaning="The content holds call markup, an end token or a call as JSON, which no user or tool supplied",
    advice=TOOL_PARSER,
)
def markup_in_content(request: Request, reply: Reply) -> str | None:
    if found := _models_own(markup.END_TOKEN, reply.content, request):
        return f"the content holds the end token {found[0]}"
    # No parser can read a call that the token limit cut off, so that is only `truncated`.
    if was_cut(request, reply) and not _holds_a_whole_call(reply.content):
        return None
    return call_markup_in(request, reply.content)


@fault(meaning="The reply has no content and no call", advice=f"{REASONING_PARSER} and {TOOL_PARSER}")
def empty_reply(request: Request, reply: Reply) -> str | None:
    if (
        reply.content
        or reply.calls
        or reply.finish in ("length", "tool_calls")
        or call_in_reasoning.seen_in(request, reply)
    ):
        return None
    return "no content and no calls, only reasoning" if reply.reasoning else "no content and no calls"


@fault(
    meaning=f"A call's arguments are not a string that holds one JSON object, at most {DEEPEST_NESTING} levels deep",
    advice=TOOL_PARSER,
    breaks_scoring=True,
)
def bad_arguments(request: Request, reply: Reply) -> str | None:
    for call in _whole_calls(request, reply):
        if arguments_of(call) is None:
            if not isinstance(call.arguments, str):
                return f"{call.name}'s arguments are not a string"
            if is_deeper_than(loads(call.arguments), DEEPEST_NESTING):
                return f"{call.name}'s arguments are nested more than {DEEPEST_NESTING} deep"
            return f"{call.name}'s arguments are not one JSON object: {excerpt(call.arguments)}"
    return None


@fault(meaning="A call's name is empty, or names no tool that was offered", advice=TOOL_PARSER, breaks_scoring=True)
def unknown_tool(request: Request, reply: Reply) -> str | None:
    for call in _whole_calls(request, reply):
        if not call.name or (request.tools is not None and call.name not in request.tools):
            inside = next((word for word in re.split(r"[^\w-]+", call.name) if word in (request.tools or ())), None)
            mended = f"; it is {inside} with markup around it, so the parser is at fault" if inside else ""
            return f"{excerpt(call.name)} was not offered{mended}"
    return None


def _mismatches(request: Request, reply: Reply) -> Iterator[tuple[str, bool]]:
    """Describe each call that breaks its schema, and say whether it would fit if a parser had not guessed a type."""
    if not reply.calls:
        return
    from pytest_abgate.judge.arguments import (
        first_mismatch,  # Importing jsonschema would slow every command down.
        fits_if_retyped,
    )

    for call in _whole_calls(request, reply):
        schema, arguments = (request.tools or {}).get(call.name), arguments_of(call)
        if isinstance(schema, dict) and arguments is not None and (found := first_mismatch(schema, arguments)):
            yield f"{call.name}{found}", fits_if_retyped(schema, arguments)


@fault(meaning="A call's arguments break the tool's schema", advice=TOOL_PARSER, breaks_scoring=True)
def schema_mismatch(request: Request, reply: Reply) -> str | None:
    return next((seen for seen, is_retyped in _mismatches(request, reply) if not is_retyped), None)


@fault(
    meaning="A value holds markup, or was retyped, trimmed, padded, unquoted or entity-decoded",
    advice=TOOL_PARSER,
    breaks_scoring=True,
)
def altered_value(request: Request, reply: Reply) -> str | None:
    if seen := next((seen for seen, is_retyped in _mismatches(request, reply) if is_retyped), None):
        return f"a value has another type than its schema: {seen}"
    for call in _whole_calls(request, reply):
        for value in strings_in(arguments_of(call)):
            if _models_own(markup.CALL, value, request) or _models_own(markup.REASONING, value, request):
                return f"an argument of {call.name} holds markup: {excerpt(value)}"
    return None


@fault(meaning="The content holds a think tag, or text that the other arm gave as reasoning", advice=REASONING_PARSER)
def reasoning_in_content(request: Request, reply: Reply) -> str | None:
    found = _models_own(markup.REASONING, reply.content, request)
    return f"the content holds {excerpt(reply.content, found.start())}" if found else None


@fault(
    meaning="The finish reason says that there are calls where there are none, or the reverse",
    advice=TOOL_PARSER,
    harmless_to_scores=True,
)
def finish_mismatch(request: Request, reply: Reply) -> str | None:
    if reply.finish == "tool_calls" and not reply.calls:
        return "finish_reason is tool_calls, with no calls"
    if reply.finish == "stop" and reply.calls and request.tool_choice != "named":
        return "finish_reason is stop, with calls"
    return None


@fault(
    meaning="A call's id is missing, or repeats within the conversation",
    advice=TOOL_PARSER,
    harmless_to_scores=True,
    breaks_scoring=True,
)
def bad_call_id(request: Request, reply: Reply) -> str | None:
    seen = {call.id for message in request.messages for call in message.calls}
    for call in reply.calls:
        if not call.id:
            return f"the call of {call.name} has no id"
        if call.id in seen:
            return f"the id {excerpt(call.id)} is used twice in this conversation"
        seen.add(call.id)
    return None


@fault(
    meaning="A field of the request was not obeyed, such as its choice of tool, its format or its stop strings",
    advice="how the candidate handles that field of the request",
)
def ignored_control(request: Request, reply: Reply) -> str | None:
    choice, names = request.tool_choice, [call.name for call in reply.calls]
    named = request.named_tool
    unmet = (choice == "required" and not names) or (named and set(names) != {named})
    if (choice == "none" and names) or (unmet and reply.finish != "length"):
        return f"tool_choice is {named or choice}, and the reply calls {', '.join(names) or 'nothing'}"
    if not request.parallel_calls and len(names) > 1:
        return f"parallel_tool_calls is false, and the reply has {len(names)} calls"
    return None


@fault(
    meaning="The token limit ended the reply",
    advice="sampling.max_tokens and the candidate's stop tokens",
    decides=False,
)
def truncated(request: Request, reply: Reply) -> str | None:
    if reply.finish == "length":
        return "finish_reason is length"
    if was_cut(request, reply):
        return f"the reply reached the limit of {request.max_tokens} tokens"
    return None


@fault(
    meaning="The same call comes again after it has twice given the same result",
    advice="that the candidate's chat template keeps tool results, though a weak model loops too",
    decides=False,
)
def call_loop(request: Request, reply: Reply) -> str | None:
    def meaning(calls: tuple[Call, ...]) -> list[tuple[str, Any]]:
        return [(call.name, arguments_of(call)) for call in calls]

    size = len(reply.calls) + 1
    earlier, last = request.messages[-2 * size : -size], request.messages[-size:]
    if not reply.calls or len(earlier) < size:
        return None
    repeated = meaning(earlier[0].calls) == meaning(last[0].calls) == meaning(reply.calls)
    same_result = [each.content for each in earlier[1:]] == [each.content for each in last[1:]]
    return f"{reply.calls[0].name} again, after it gave the same result twice" if repeated and same_result else None
