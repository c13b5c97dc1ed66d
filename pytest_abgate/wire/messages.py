"""Anthropic's Messages API, and how a Chat Completions request is written in it."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_abgate.json_text import (
    Json,
    as_count,
    as_table,
    as_tables,
    as_text,
    as_texts,
    clipped,
    loads,
    loads_clipped,
)
from pytest_abgate.records import Call, Message, Reply, Request
from pytest_abgate.wire.chat_requests import (
    forced_tool,
    functions_in,
    require_only,
    result_id,
    switches_thinking_off,
    texts_of,
    thinking,
)
from pytest_abgate.wire.protocol import PROBE, Breach, EventOrder, InexpressibleError, JsonWire, Layout, events_of

_ORDER = EventOrder(
    first="message_start",
    last=("message_stop",),
    opens="content_block_start",
    closes="content_block_stop",
    index="index",
)
_FINISHES = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
_CHOICES = {"auto": "auto", "none": "none", "any": "required", "tool": "named"}
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("tool_use", "partial_json"),
}
"""The type of block to which each type of delta belongs, and the field that holds its text."""
_PROMPT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")

_NAMES = {
    "model": "model",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
}
_OTHERS = ("messages", "tools", "tool_choice", "parallel_tool_calls", "stop", "response_format", "chat_template_kwargs")
_DEFAULT_LIMIT = 8192
"""The API demands a limit, and a smaller budget for thinking."""
_THINKING_BUDGET = 4096


class Messages(JsonWire):
    """The `Wire` for Messages."""

    name = "messages"
    path = "messages"
    own_words = "tool_use tool_result tool_use_id input_schema stop_reason stop_sequences content_block output_tokens"
    conversation_keys = ("system", "messages", "tools")

    def auth_headers(self, key: str) -> dict[str, str]:
        # Anthropic reads the first two, and most other servers only the last.
        return {"x-api-key": key, "anthropic-version": "2023-06-01", **super().auth_headers(key)}

    def probes(self, model: str, *, limit_tokens: bool) -> Sequence[bytes]:
        request = {"model": model, "max_tokens": 16, "messages": [{"role": "user", "content": PROBE}]}
        return [json.dumps(request).encode()]

    def looks_answered(self, body: bytes) -> bool:
        return b'"stop_reason"' in body

    def from_chat(self, request: Json) -> Json:
        return _translate(request)

    def owes_reasoning(self, request: Json) -> bool:
        return as_table(request.get("thinking")).get("type") == "enabled"

    def read_request(self, body: str) -> Request:
        request = as_table(loads(body))
        choice = as_table(request.get("tool_choice"))
        return Request(
            messages=tuple(_messages(request)),
            tools={as_text(tool.get("name")): tool.get("input_schema") for tool in as_tables(request.get("tools"))},
            tool_choice=_CHOICES.get(as_text(choice.get("type"))),
            named_tool=as_text(choice.get("name")) or None,
            parallel_calls=not choice.get("disable_parallel_tool_use"),
            max_tokens=as_count(request.get("max_tokens")),
            streamed=bool(request.get("stream")),
            model=as_text(request.get("model")) or None,
            stop=as_texts(request.get("stop_sequences")),
            has_format=bool(as_table(request.get("output_config")).get("format")),
        )

    def document(self, body: str, *, streamed: bool) -> Json:
        if not streamed:
            return as_table(loads_clipped(body))
        return {} if self.stream_error(body) else _streamed_message(events_of(body))

    def replies_in(self, document: Json) -> list[Reply]:
        if not isinstance(document.get("content"), list):
            return []
        blocks, usage = as_tables(document["content"]), as_table(document.get("usage"))
        reason = as_text(document.get("stop_reason"))
        reply = Reply(
            content=_text_of(blocks, "text").strip(),
            reasoning=_text_of(blocks, "thinking").strip(),
            calls=_calls(blocks),
            finish=_FINISHES.get(reason, reason or None),
            prompt_tokens=sum(as_count(usage.get(key)) or 0 for key in _PROMPT_COUNTS),
            completion_tokens=as_count(usage.get("output_tokens")),
        )
        return [reply]

    def layout_of(self, document: Json) -> Layout:
        blocks = as_tables(document.get("content"))
        calls = [place for place, block in enumerate(blocks) if block.get("type") == "tool_use"]
        return Layout(
            text_before_calls=_text_of(blocks[: calls[0]], "text") if calls else None,
            names_a_stop_string=document.get("stop_reason") == "stop_sequence",
        )

    def breaches(self, request: str, response: str, *, thorough: bool) -> Iterator[Breach]:
        streamed = self.read_request(request).streamed
        if streamed:
            events = events_of(response)
            yield from _ORDER.breaches(events, thorough=thorough)
            yield from _misplaced_deltas(events)
        message = self.document(response, streamed=streamed)
        if message.get("role") != "assistant":
            yield Breach.at("the reply does not have the role assistant", message)
        if not message.get("stop_reason"):
            yield Breach.at("the reply has no finish reason", message)

    def with_reasoning(self, body: str, reasoning: Sequence[str]) -> str:
        """Leave the request as it is. A client of this API sends the reasoning back in signed blocks of its own."""
        return body


MESSAGES = Messages()


def _text_of(blocks: Sequence[Json], kind: str) -> str:
    return "".join(as_text(block.get(kind)) for block in blocks if block.get("type") == kind)


def _calls(blocks: Sequence[Json]) -> tuple[Call, ...]:
    """Read the calls. Their arguments are an object, except in a stream, which gives them as text."""
    return tuple(
        Call(
            name=as_text(block.get("name")),
            arguments=block.get("partial_json") or json.dumps(block.get("input"), ensure_ascii=False),
            id=as_text(block.get("id")) or None,
        )
        for block in blocks
        if block.get("type") == "tool_use"
    )


def _messages(request: Json) -> Iterator[Message]:
    if system := as_text(request.get("system")):
        yield Message(role="system", content=system)
    for message in as_tables(clipped(request.get("messages"))):
        blocks, text = as_tables(message.get("content")), as_text(message.get("content"))
        results = [block for block in blocks if block.get("type") == "tool_result"]
        yield from (Message(role="tool", content=as_text(block.get("content"))) for block in results)
        if text or not results:
            yield Message(role=as_text(message.get("role")), content=text, calls=_calls(blocks))


def _streamed_message(events: Sequence[Json]) -> Json:
    message: Json = {}
    usage: Json = {}
    blocks: dict[str, Json] = {}
    for event in events:
        index, delta = as_text(event.get("index")), as_table(event.get("delta"))
        if event.get("type") == _ORDER.first:
            message = as_table(event.get("message"))
            usage = as_table(message.get("usage"))
        elif event.get("type") == _ORDER.opens:
            blocks[index] = dict(as_table(event.get("content_block")))
        elif event.get("type") == "message_delta":
            message = message | delta
            usage = usage | {key: count for key, count in as_table(event.get("usage")).items() if count is not None}
        elif (kind := as_text(delta.get("type"))) in _DELTAS:
            block_type, field = _DELTAS[kind]
            block = blocks.setdefault(index, {"type": block_type})
            block[field] = as_text(block.get(field)) + as_text(delta.get(field))
    return message and message | {"content": list(blocks.values()), "usage": usage}


def _misplaced_deltas(events: Sequence[Json]) -> Iterator[Breach]:
    """Find a delta in a block of another type, which a client drops."""
    types: dict[str, Any] = {}
    for event in events:
        index, kind = as_text(event.get("index")), as_text(as_table(event.get("delta")).get("type"))
        if event.get("type") == _ORDER.opens:
            types[index] = as_table(event.get("content_block")).get("type")
        elif kind in _DELTAS and types.get(index, _DELTAS[kind][0]) != _DELTAS[kind][0]:
            yield Breach.at("a delta does not fit its block", event)
            return


def _translate(request: Json) -> Json:
    require_only(request, {*_NAMES, *_OTHERS})
    body: Json = {"max_tokens": _DEFAULT_LIMIT}
    body |= {theirs: request[ours] for ours, theirs in _NAMES.items() if ours in request}
    messages = as_tables(request["messages"])
    if messages[0].get("role") == "system":
        body["system"] = _content(messages.pop(0).get("content"))
    body["messages"] = _turns(messages)
    if "tools" in request:
        body["tools"] = list(map(_tool, functions_in(request["tools"])))
    if stop := request.get("stop"):
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    return body | _choice(request) | _format(request) | _thinking(request)


def _tool(function: Json) -> Json:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", as_text(function.get("name"))):
        raise InexpressibleError("this name of a tool")
    return {"input_schema" if key == "parameters" else key: value for key, value in function.items()}


def _choice(request: Json) -> Json:
    choice, written = request.get("tool_choice"), {}
    if isinstance(choice, dict):
        written = {"type": "tool", "name": forced_tool(choice)}
    elif choice:
        written = {"type": "any" if choice == "required" else choice}
    if request.get("parallel_tool_calls") is False:
        written = {"type": "auto", "disable_parallel_tool_use": True} | written
    return {"tool_choice": written} if written else {}


def _format(request: Json) -> Json:
    if "response_format" not in request:
        return {}
    schema = as_table(as_table(request["response_format"]).get("json_schema")).get("schema")
    if schema is None:
        raise InexpressibleError("a format without a schema")
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def _thinking(request: Json) -> Json:
    if "chat_template_kwargs" not in request:
        return {}
    is_on = not switches_thinking_off(request)
    if request["chat_template_kwargs"] != thinking(is_on=is_on)["chat_template_kwargs"]:
        raise InexpressibleError("the field chat_template_kwargs")
    if not is_on:
        return {"thinking": {"type": "disabled"}}
    if request.get("tool_choice") not in (None, "auto", "none"):
        raise InexpressibleError("a forced call with thinking on")
    # With thinking on, the API takes no other temperature.
    return {"thinking": {"type": "enabled", "budget_tokens": _THINKING_BUDGET}, "temperature": 1}


def _turns(messages: list[Json]) -> list[Json]:
    """Write the turns. A tool's results, and what the user says after them, are one turn of the user."""
    turns: list[Json] = []
    for before, message in zip([{}, *messages], messages, strict=False):
        role = message.get("role")
        if role == "assistant":
            turns.append({"role": role, "content": _assistant_blocks(message)})
        elif role == "tool":
            if before.get("role") != "tool":
                turns.append({"role": "user", "content": []})
            result = {"tool_use_id": result_id(message), "content": _content(message.get("content"))}
            turns[-1]["content"].append({"type": "tool_result", **result})
        elif role != "user" or before.get("role") == "user":
            raise InexpressibleError(f"a {role} message in this place")
        elif before.get("role") == "tool":
            turns[-1]["content"] += _text_blocks(message.get("content"))
        else:
            turns.append({"role": role, "content": _content(message.get("content"))})
    return turns


def _assistant_blocks(message: Json) -> list[Json]:
    calls, blocks = as_tables(message.get("tool_calls")), []
    if reasoning := message.get("reasoning_content"):
        blocks.append({"type": "thinking", "thinking": reasoning, "signature": "unsigned"})
    if message.get("content") or not calls:
        blocks += _text_blocks(message.get("content") or None)
    for call, function in zip(calls, functions_in(calls), strict=True):
        arguments = loads(as_text(function.get("arguments")))
        if not isinstance(arguments, dict):
            raise InexpressibleError("arguments that are no object")
        blocks.append({"type": "tool_use", "id": call.get("id"), "name": function.get("name"), "input": arguments})
    return blocks


def _text_blocks(content: Any) -> list[Json]:
    texts = texts_of(content)
    return [{"type": "text", "text": text} for text in ([texts] if isinstance(texts, str) else texts)]


def _content(content: Any) -> str | list[Json]:
    return content if isinstance(content, str) else _text_blocks(content)
