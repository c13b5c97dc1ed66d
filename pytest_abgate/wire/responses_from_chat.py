"""Writes a Chat Completions request as the request of the Responses API that asks the same."""

from collections.abc import Iterator
from typing import Any

from pytest_abgate.wire.json_text import Json
from pytest_abgate.wire.loose import as_count, as_table, as_tables
from pytest_abgate.wire.protocol import InexpressibleError
from pytest_abgate.wire.translation import forced_tool, functions_in, require_only, result_id, texts_of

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


def translate(request: Json) -> Json:
    require_only(request, {*_NAMES, "messages", "tools", "tool_choice", "response_format"})
    body = {theirs: request[ours] for ours, theirs in _NAMES.items() if ours in request} | {"store": False}
    if as_count(body.get("max_output_tokens")) in range(1, _SMALLEST_LIMIT):
        raise InexpressibleError(f"a limit under {_SMALLEST_LIMIT} tokens")
    messages = enumerate(as_tables(request["messages"]))
    body["input"] = [item for number, message in messages for item in _items(message, number)]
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
