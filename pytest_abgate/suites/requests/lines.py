"""Finds the request, its API and any response in one line of a log, or says why the line cannot be used.

No message here quotes a line's text, which is private.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_abgate.json_text import Json, arguments_of, as_table, as_tables, as_text, is_deeper_than, loads
from pytest_abgate.limits import DEEPEST_NESTING
from pytest_abgate.records import Reply
from pytest_abgate.scripted.cue import Output, ToolCall
from pytest_abgate.store.secrets import looks_secret
from pytest_abgate.wire import WIRES
from pytest_abgate.wire.chat import CHAT
from pytest_abgate.wire.completions import COMPLETIONS
from pytest_abgate.wire.messages import MESSAGES
from pytest_abgate.wire.protocol import Wire
from pytest_abgate.wire.responses import RESPONSES

_REQUEST_KEYS = ("request", "request_body", "proxy_server_request", "body")
_RESPONSE_KEYS = ("response", "response_body")
_PATH_KEYS = ("url", "path", "endpoint")
_OF_THE_LOG = re.compile(r"(\w+_)?headers|api_\w+|base_url|authorization|secret_fields|litellm_\w+", re.IGNORECASE)
"""The keys that proxies add to a body as they log it. They may hold credentials."""
_CUT_SHORT = re.compile(
    r"litellm_truncated skipped|truncated by litellm|redacted-by-litellm|<truncated due to size"
    r'|(\.\.\.|…|\\u2026) ?[\[(<]truncated[^"]{0,40}[\])>]"'
)
_SURROGATE = re.compile("[\udc80-\udcff]")
_BLOCKS_OF_MESSAGES = ("tool_use", "tool_result", "thinking", "redacted_thinking")
_TEXT_PARTS = ("text", "input_text", "output_text", "reasoning_text", "refusal", *_BLOCKS_OF_MESSAGES)
_TEXT_ITEMS = (
    *("message", "reasoning", "function_call", "function_call_output"),
    *("custom_tool_call", "custom_tool_call_output"),
)
_BEYOND_THE_LINE = (
    *("previous_response_id", "conversation", "background", "lora_path", "custom_logit_processor"),
    *("mcp_servers", "kv_transfer_params", "bootstrap_host", "image_data", "video_data", "audio_data"),
)
"""The fields with which a server would use its own state, call another host, or run code."""


class UnusableLineError(Exception):
    """A line holds no request that can be sent. The message goes on from "line 7"."""


class LoggedRequest(NamedTuple):
    """One request as its client sent it, and what the model meant in its response, if the line has that."""

    wire: Wire
    body: Json
    meaning: Output | None


def read_line(line: str) -> LoggedRequest:
    entry = _parsed(line)
    body, wrappers = _body_in(entry)
    response = _response_in(entry)
    wire = _named_wire(wrappers) or _likely_wire(body, response)
    if obstacle := next(_obstacles(body), None):
        raise UnusableLineError(obstacle)
    return LoggedRequest(wire, _without_credentials(body), _meaning_of(response, wire) if response else None)


def _parsed(line: str) -> Json:
    if not line.isascii() and _SURROGATE.search(line):
        raise UnusableLineError("holds a byte that is not UTF-8")
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError) as error:
        is_cut = line.startswith("{") and not line.endswith("}")
        why = f"is not JSON ({getattr(error, 'msg', 'too deep or too long')})"
        raise UnusableLineError("is cut off" if is_cut else why) from None
    if not isinstance(entry, dict):
        raise UnusableLineError("is not a JSON object")
    if line.count("[") + line.count("{") > DEEPEST_NESTING and is_deeper_than(entry, DEEPEST_NESTING):
        raise UnusableLineError(f"has more than {DEEPEST_NESTING} levels of lists and objects")
    if ("truncated" in line or "redacted" in line) and _CUT_SHORT.search(line):
        raise UnusableLineError("holds a text that its logger cut short")
    return entry


def _body_in(entry: Json) -> tuple[Json, list[Json]]:
    """Return the request's body, and the objects that lie around it."""
    wrappers = []
    while (inner := next((entry[key] for key in _REQUEST_KEYS if entry.get(key)), None)) is not None:
        wrappers.append(entry)
        entry = loads(inner) if isinstance(inner, str) else inner
        if not isinstance(entry, dict):
            raise UnusableLineError("holds a request that is not a whole JSON object")
    if "model_parameters" in entry:  # LiteLLM's standard log has the messages apart from the other fields.
        entry = {**as_table(entry["model_parameters"]), "messages": entry.get("messages")}
    if not entry.keys() & {"messages", "input", "prompt"}:
        raise UnusableLineError("holds no request: it has no messages, input or prompt")
    return {key: value for key, value in entry.items() if key not in _RESPONSE_KEYS}, wrappers


def _response_in(entry: Json) -> Any:
    """Return the response's body, as an object, a list of chunks or a stream's text. An error is no response."""
    response = next((entry[key] for key in _RESPONSE_KEYS if entry.get(key)), None)
    statuses = [each.get(key) for each in (entry, as_table(response)) for key in ("status", "status_code")]
    response = as_table(response).get("body", response)
    if isinstance(response, str):
        response = loads(response) or response
    has_failed = any(re.fullmatch(r"[45]\d\d|failure|failed", as_text(each)) for each in statuses)
    return None if has_failed or as_table(response).get("error") else response


def _named_wire(wrappers: list[Json]) -> Wire | None:
    paths = [each[key] for each in wrappers for key in _PATH_KEYS if isinstance(each.get(key), str)]
    if not paths:
        return None
    path = paths[-1].partition("?")[0].rstrip("/")
    if wire := next((each for each in WIRES.values() if path.endswith(each.path)), None):
        return wire
    raise UnusableLineError(f"is for an API other than {', '.join(WIRES)}")


def _likely_wire(body: Json, response: Any) -> Wire:
    """Tell the API by the body's shape. A plain body of Messages is one of Chat Completions too."""
    if "messages" not in body:
        return RESPONSES if "input" in body else COMPLETIONS
    blocks = [block for message in as_tables(body["messages"]) for block in as_tables(message.get("content"))]
    signs = (
        body.keys() & {"system", "stop_sequences", "anthropic_version", "output_config"},
        any("input_schema" in tool for tool in as_tables(body.get("tools"))),
        any(block.get("type") in _BLOCKS_OF_MESSAGES for block in blocks),
        "budget_tokens" in as_table(body.get("thinking")),
        as_table(response).get("type") == "message" or (isinstance(response, str) and "message_start" in response),
    )
    return MESSAGES if any(signs) else CHAT


def _obstacles(body: Json) -> Iterator[str]:
    """Find what is more than text. A server would fetch an image's URL, so such a request is never sent."""
    yield from (f"has {name}, which needs more than the line holds" for name in _BEYOND_THE_LINE if body.get(name))
    if body.keys() & {"encoding_format", "dimensions"}:
        yield "asks for an embedding"
    for tool in as_tables(body.get("tools")):
        if tool.get("type") not in (None, "function", "custom"):
            yield f"offers a tool that the server would run itself ({_type_of(tool)})"
    for item in as_tables(body.get("messages") or body.get("input")):
        if item.get("type") not in (None, *_TEXT_ITEMS):
            yield _not_text(item)
        yield from map(_not_text, _other_parts(item))


def _other_parts(holder: Json) -> Iterator[Json]:
    for key in ("content", "output"):
        content = holder.get(key)
        for part in as_tables([content] if isinstance(content, dict) else content):
            if part and part.get("type") not in _TEXT_PARTS:
                yield part
            yield from _other_parts(part)


def _not_text(part: Json) -> str:
    kind = _type_of(part)
    return "holds an image" if "image" in kind else f"holds a part that is not text ({kind})"


def _type_of(part: Json) -> str:
    kind = as_text(part.get("type") or next(iter(part)))
    return kind if re.fullmatch(r"\w{1,40}", kind) else "unknown"


def _without_credentials(body: Json) -> Json:
    kept = {key: value for key, value in body.items() if not _OF_THE_LOG.fullmatch(key)}
    # A client's metadata is a flat table of texts. LiteLLM adds the request's headers and its key to it.
    if any(not isinstance(value, str) or looks_secret(key) for key, value in as_table(kept.get("metadata")).items()):
        del kept["metadata"]
    return kept


def _meaning_of(response: Any, wire: Wire) -> Output:
    # A proxy may log the response in Chat Completions' form, whatever the request's API was.
    reply = _reply_in(response, wire) or _reply_in(response, CHAT)
    if reply is None:
        raise UnusableLineError("holds a response that cannot be read")
    calls = []
    for call in reply.calls:
        if (arguments := arguments_of(call) if call.arguments else {}) is None:
            raise UnusableLineError("holds a response with a call whose arguments are no JSON object")
        calls.append(ToolCall(call.name, arguments))
    if wire is COMPLETIONS:
        return Output(text=reply.content, verbatim=reply.content)
    return Output(reasoning=reply.reasoning, text=reply.content, calls=tuple(calls))


def _reply_in(response: Any, wire: Wire) -> Reply | None:
    if isinstance(response, list):
        response = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in response)
    return wire.read_stream(f"{response}\n\n") if isinstance(response, str) else wire.read_reply(json.dumps(response))
