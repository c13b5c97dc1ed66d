"""Writes the parts of Chat Completions requests, and takes such a request apart for translation into another API."""

from collections.abc import Collection, Sequence
from typing import Any

from pytest_abgate.json_text import Json, as_table, as_tables, as_text, loads
from pytest_abgate.records import Call
from pytest_abgate.wire.protocol import InexpressibleError


def request(model: str, messages: Sequence[Json], tools: Sequence[Json] = (), **fields: object) -> Json:
    """A request's body. It has no `tools` field where no tool is offered."""
    body: Json = {"model": model, "messages": list(messages), **fields}
    return body | {"tools": list(tools)} if tools else body


def message(role: str, content: str | None, calls: Sequence[Call] = (), reasoning: str = "") -> Json:
    """One message of the history."""
    written: Json = {"role": role, "content": content}
    if calls:
        written["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in calls
        ]
    if reasoning:
        written["reasoning_content"] = reasoning
    return written


def tool_result(call: Call, content: str) -> Json:
    """The message that answers a call."""
    return {"role": "tool", "tool_call_id": call.id, "content": content}


def tool(function: Json) -> Json:
    """A tool on offer, from its name, description and parameters."""
    return {"type": "function", "function": function}


def tool_name(offered: Json) -> str:
    """The name of a tool on offer."""
    return str(offered["function"]["name"])


def tool_choice(choice: str) -> Json:
    """The field that sets the choice to `auto`, `none` or `required`."""
    return {"tool_choice": choice}


def named_choice(name: str) -> Json:
    """The field that forces a call of this tool."""
    return {"tool_choice": tool({"name": name})}


def thinking(*, is_on: bool) -> Json:
    """The field that switches thinking on or off, under both the names that chat templates read."""
    return {"chat_template_kwargs": {"enable_thinking": is_on, "thinking": is_on}}


def switches_thinking_off(request: Json) -> bool:
    given = as_table(request.get("chat_template_kwargs"))
    return given.get("enable_thinking") is False or given.get("thinking") is False


def texts_for_the_model(request: Json) -> list[str]:
    """The text of each part of each message, except the assistant's own, which templates may leave out."""
    contents = [each.get("content") for each in as_tables(request.get("messages")) if each.get("role") != "assistant"]
    parts = [part for each in contents for part in (each if isinstance(each, list) else [{"text": each}])]
    return [text for part in parts if (text := as_text(as_table(part).get("text")).strip())]


def token_limit(tokens: int) -> Json:
    """The field that limits a reply's length."""
    return {"max_tokens": tokens}


def parts_of(body: str) -> tuple[list[Json], list[Json], Json]:
    """Take a request apart: its messages after any system prompt, its tools' functions, and the fields that matter.

    The fields leave out those that a conformance case sets for itself, and the limit, which counts other tokens.
    """
    request = loads(body)
    history = [each for each in request["messages"] if each.get("role") not in ("system", "developer")]
    own = ("model", "messages", "tools", "stream", "stream_options", "seed", "max_tokens", "max_completion_tokens")
    fields = {key: value for key, value in request.items() if key not in own}
    return history, [each["function"] for each in request.get("tools") or ()], fields


def require_only(request: Json, fields: Collection[str]) -> None:
    """Raise unless each of a request's fields has an equivalent. A null field is a shape of Chat Completions alone."""
    for name, value in request.items():
        if name not in fields or value is None:
            raise InexpressibleError(f"the field {name}")
    if not as_tables(request.get("messages")):
        raise InexpressibleError("a request without messages")


def texts_of(content: Any) -> str | list[str]:
    """A message's content as one text, or as the texts of its parts."""
    if isinstance(content, str):
        return content
    if not as_tables(content) or any(part.get("type") != "text" for part in as_tables(content)):
        raise InexpressibleError("a message whose content is no text")
    return [part.get("text", "") for part in content]


def functions_in(entries: Any) -> list[Json]:
    """The function of each tool or call."""
    return [as_table(entry.get("function")) for entry in as_tables(entries)]


def result_id(message: Json) -> str:
    if "tool_call_id" not in message:
        raise InexpressibleError("a result without an id")
    return str(message["tool_call_id"])


def forced_tool(choice: Any) -> Any:
    """The name in a `tool_choice` that forces one tool."""
    return as_table(as_table(choice).get("function")).get("name")
