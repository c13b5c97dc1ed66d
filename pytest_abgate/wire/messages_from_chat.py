"""Writes a Chat Completions request as the request of the Messages API that asks the same."""

import re
from typing import Any

from pytest_abgate.wire.chat_requests import switches_thinking_off, thinking
from pytest_abgate.wire.json_text import Json, loads
from pytest_abgate.wire.loose import as_table, as_tables, as_text
from pytest_abgate.wire.protocol import InexpressibleError
from pytest_abgate.wire.translation import forced_tool, functions_in, require_only, result_id, texts_of

_NAMES = {
    "model": "model",
    "temperature": "temperature",
    "top_p": "top_p",
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
}
_OTHERS = ("messages", "tools", "tool_choice", "parallel_tool_calls", "stop", "response_format", "chat_template_kwargs")
_DEFAULT_LIMIT = 8192
"""The API demands a limit, and a smaller budget for thinking."""
_THINKING_BUDGET = 4096


def translate(request: Json) -> Json:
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
