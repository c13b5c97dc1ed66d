"""OpenAI's Responses API, and how a Chat Completions request is written in it."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_abgate.json_text import Json, as_count, as_table, as_tables, as_text, clipped, loads, loads_clipped
from pytest_abgate.records import Call, Message, Reply, Request
from pytest_abgate.wire.chat_requests import forced_tool, functions_in, require_only, result_id, texts_of
from pytest_abgate.wire.protocol import PROBE, Breach, EventOrder, InexpressibleError, JsonWire, Layout, events_of

_ORDER = EventOrder(
    first="response.created",
    last=("response.completed", "response.incomplete"),
    opens="response.output_item.added",
    closes="response.output_item.done",
    index="output_index",
)
_GROWS = {
    "response.output_text.delta": "content",
    "response.reasoning_text.delta": "content",
    "response.reasoning_summary_text.delta": "summary",
    "response.function_call_arguments.delta": "arguments",
}
"""The field of an item to which each event adds its text."""

_SMALLEST_LIMIT = 16
_NAMES = {
    "model": "model",
    "temperature": "temperature",
    "top_p": "top_p",
    "user": "user",
    "parallel_tool_calls": "parallel_tool_calls",
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
}


class Responses(JsonWire):
    """The `Wire` for Responses."""

    name = "responses"
    path = "responses"
    own_words = "instructions function_call function_call_output output_text input_text max_output_tokens input_tokens"
    conversation_keys = ("instructions", "input", "tools")

    def probes(self, model: str, *, limit_tokens: bool) -> Sequence[bytes]:
        return [json.dumps({"model": model, "input": PROBE, "store": False}).encode()]

    def looks_answered(self, body: bytes) -> bool:
        return b'"output"' in body

    def from_chat(self, request: Json) -> Json:
        return _translate(request)

    def owes_reasoning(self, request: Json) -> bool:
        return bool(as_table(request.get("reasoning")).get("summary"))

    def read_request(self, body: str) -> Request:
        request = as_table(loads(body))
        choice = request.get("tool_choice")
        named = as_text(as_table(choice).get("name")) or None
        functions = [tool for tool in as_tables(request.get("tools")) if tool.get("type") == "function"]
        return Request(
            messages=_messages(request),
            tools={as_text(tool.get("name")): tool.get("parameters") for tool in functions},
            tool_choice=choice if isinstance(choice, str) else named and "named",
            named_tool=named,
            parallel_calls=request.get("parallel_tool_calls") is not False,
            max_tokens=as_count(request.get("max_output_tokens")),
            streamed=bool(request.get("stream")),
            model=as_text(request.get("model")) or None,
            has_format=as_table(as_table(request.get("text")).get("format")).get("type") not in (None, "text"),
        )

    def document(self, body: str, *, streamed: bool) -> Json:
        if not streamed:
            return as_table(loads_clipped(body))
        events = [] if self.stream_error(body) else events_of(body)
        response = _last_response(events)
        return response and response | {"output": _streamed_items(events)}

    def replies_in(self, document: Json) -> list[Reply]:
        if not isinstance(document.get("output"), list) or document.get("status") == "failed":
            return []
        items, usage = as_tables(document["output"]), as_table(document.get("usage"))
        calls = tuple(_call(item) for item in items if item.get("type") == "function_call")
        finishes = {"completed": "tool_calls" if calls else "stop", "incomplete": "length"}
        reply = Reply(
            content=_text_of(items, "message").strip(),
            reasoning=_text_of(items, "reasoning").strip(),
            calls=calls,
            finish=finishes.get(as_text(document.get("status"))),
            prompt_tokens=as_count(usage.get("input_tokens")),
            completion_tokens=as_count(usage.get("output_tokens")),
        )
        return [reply]

    def layout_of(self, document: Json) -> Layout:
        items = as_tables(document.get("output"))
        calls = [place for place, item in enumerate(items) if item.get("type") == "function_call"]
        return Layout(
            text_before_calls=_text_of(items[: calls[0]], "message") if calls else None,
            finished_calls=sum(items[place].get("status") == "completed" for place in calls),
        )

    def breaches(self, request: str, response: str, *, thorough: bool) -> Iterator[Breach]:
        streamed = self.read_request(request).streamed
        document = self.document(response, streamed=streamed)
        if streamed:
            events = events_of(response)
            yield from _ORDER.breaches(events, thorough=thorough)
            if thorough:
                yield from self._of_a_streams_frame(events, document)
        elif document.get("status") not in ("completed", "incomplete", "queued", "in_progress"):
            yield Breach.at("the response has no status", document.get("status"))
        for item in as_tables(document.get("output")):
            if item.get("type") == "message" and item.get("role") != "assistant":
                yield Breach.at("the reply does not have the role assistant", item)

    def _of_a_streams_frame(self, events: Sequence[Json], document: Json) -> Iterator[Breach]:
        numbers = [event.get("sequence_number") for event in events]
        start = as_count(numbers[0]) if numbers else None
        if start is None or numbers != list(range(start, start + len(numbers))):
            yield Breach.at("sequence_number does not count up", numbers)
        # Some clients follow the deltas, and others wait for the last event.
        for streamed, last in zip(self.replies_in(document), self.replies_in(_last_response(events)), strict=False):
            if _what_is_said(streamed) != _what_is_said(last):
                yield Breach.at("the last event does not hold what was streamed", _what_is_said(last))

    def with_reasoning(self, body: str, reasoning: Sequence[str]) -> str:
        """Leave the request as it is. A client of this API sends the reasoning back as items of its own."""
        return body


RESPONSES = Responses()


def _what_is_said(reply: Reply) -> list[Any]:
    return [reply.content, *([call.name, loads(as_text(call.arguments))] for call in reply.calls)]


def _text_of(items: Sequence[Json], kind: str) -> str:
    return "".join(as_text(item.get("content") or item.get("summary")) for item in items if item.get("type") == kind)


def _call(item: Json) -> Call:
    call_id = as_text(item.get("call_id")) or None
    return Call(name=as_text(item.get("name")), arguments=clipped(item.get("arguments"), 2), id=call_id)


def _messages(request: Json) -> tuple[Message, ...]:
    given = request.get("input")
    items = [{"role": "user", "content": given}] if isinstance(given, str) else as_tables(given)
    messages = [Message(role="system", content=text) for text in [as_text(request.get("instructions"))] if text]
    for item in items:
        if item.get("type") == "function_call":
            # A turn's text and each of its calls are items of their own.
            turn = messages.pop() if messages and messages[-1].role == "assistant" else Message(role="assistant")
            messages.append(turn.model_copy(update={"calls": (*turn.calls, _call(item))}))
        elif item.get("type") == "function_call_output":
            messages.append(Message(role="tool", content=as_text(item.get("output"))))
        elif "role" in item:
            messages.append(Message(role=as_text(item["role"]), content=as_text(item.get("content"))))
    return tuple(messages)


def _last_response(events: Sequence[Json]) -> Json:
    return next((as_table(event["response"]) for event in reversed(events) if "response" in event), {})


def _streamed_items(events: Sequence[Json]) -> list[Json]:
    """Rebuild the items. An item's deltas count over what its closing event says, since a client has shown them."""
    items: dict[str, Json] = {}
    texts: dict[tuple[str, str], str] = {}
    for event in events:
        index, kind = as_text(event.get(_ORDER.index)), as_text(event.get("type"))
        if kind in (_ORDER.opens, _ORDER.closes):
            items[index] = items.get(index, {}) | as_table(event.get("item"))
        elif kind in _GROWS:
            texts[index, _GROWS[kind]] = texts.get((index, _GROWS[kind]), "") + as_text(event.get("delta"))
    for (index, field), text in texts.items():
        items.setdefault(index, {"type": "message", "role": "assistant"})[field] = text
    return list(items.values())


def _translate(request: Json) -> Json:
    require_only(request, {*_NAMES, "messages", "tools", "tool_choice", "response_format"})
    body = {theirs: request[ours] for ours, theirs in _NAMES.items() if ours in request} | {"store": False}
    if as_count(body.get("max_output_tokens")) in range(1, _SMALLEST_LIMIT):
        raise InexpressibleError(f"a limit under {_SMALLEST_LIMIT} tokens")
    messages = as_tables(request["messages"])
    if messages[0].get("role") == "system" and isinstance(messages[0].get("content"), str):
        body["instructions"] = messages.pop(0)["content"]
    body["input"] = [item for number, message in enumerate(messages) for item in _items(message, number)]
    if "tools" in request:
        body["tools"] = [{"type": "function", **function} for function in functions_in(request["tools"])]
    if choice := request.get("tool_choice"):
        body["tool_choice"] = choice if isinstance(choice, str) else {"type": "function", "name": forced_tool(choice)}
    if wanted := as_table(request.get("response_format")):
        body["text"] = {"format": {"type": wanted.get("type"), **as_table(wanted.get("json_schema"))}}
    return body


def _items(message: Json, number: int) -> Iterator[Json]:
    role, content = message.get("role"), message.get("content")
    if role == "tool":
        yield {"type": "function_call_output", "call_id": result_id(message), "output": _input(content)}
    elif role != "assistant":
        yield {"type": "message", "role": role, "content": _input(content)}
    else:
        yield from _assistant_items(message, number)


def _assistant_items(message: Json, number: int) -> Iterator[Json]:
    calls = as_tables(message.get("tool_calls"))
    if not calls and not message.get("content"):
        raise InexpressibleError("an empty turn")
    if reasoning := message.get("reasoning_content"):
        parts = [{"type": "reasoning_text", "text": reasoning}]
        yield {"type": "reasoning", "id": f"rs_{number}", "summary": [], "content": parts}
    if message.get("content"):
        texts = texts_of(message["content"])
        listed = [texts] if isinstance(texts, str) else texts
        said = [{"type": "output_text", "text": text, "annotations": []} for text in listed]
        yield {"type": "message", "id": f"msg_{number}", "status": "completed", "role": "assistant", "content": said}
    for call, function in zip(calls, functions_in(calls), strict=True):
        yield {"type": "function_call", "call_id": call.get("id"), **function}


def _input(content: Any) -> str | list[Json]:
    texts = texts_of(content)
    return texts if isinstance(texts, str) else [{"type": "input_text", "text": text} for text in texts]
