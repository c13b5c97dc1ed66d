"""Reads Chat Completions bodies into records. A server may send anything, so nothing here raises on its account."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from pytest_abgate.records import Call, Message, Reply

Json = dict[str, Any]
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


@dataclass(frozen=True)
class Request:
    messages: tuple[Message, ...] = ()
    tools: dict[str, Any] | None = field(default_factory=dict)
    """Each offered tool's schema. None where a saved transcript does not say what was offered."""
    tool_choice: Any = None
    parallel_calls: bool = True
    max_tokens: int | None = None

    @property
    def supplied(self) -> list[str]:
        """What the user and the tools have said."""
        return [message.content for message in self.messages if message.role in ("user", "tool")]


def loads(text: str, **options: Any) -> Any:
    """The value, or None if it is not JSON. Half a surrogate pair, which no file can hold, becomes a question mark."""
    try:
        value = json.loads(text, **options)
        if _SURROGATE.search(text):
            return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return value


def arguments_of(call: Call) -> Json | None:
    """None unless `arguments` is a string that holds one JSON object."""
    # Python would take NaN and Infinity, which JSON lacks. As integers they fail.
    value = loads(call.arguments, parse_constant=int) if isinstance(call.arguments, str) else None
    return value if isinstance(value, dict) else None


def _table(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _tables(value: Any) -> list[Json]:
    return [_table(each) for each in value] if isinstance(value, list) else []


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(_text(part.get("text")) for part in _tables(value))
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)


def _count(value: Any) -> int | None:
    return value if isinstance(value, int) else None


def _calls(message: Json) -> tuple[Call, ...]:
    calls = []
    for call in _tables(message.get("tool_calls")):
        function = _table(call.get("function"))
        given = function.get("arguments")
        # Anything but a string is already a fault; its kind is all that has to survive.
        arguments: JsonValue = given if isinstance(given, str) or len(json.dumps(given)) < 200 else [json.dumps(given)]
        calls.append(Call(name=_text(function.get("name")), arguments=arguments, id=_text(call.get("id")) or None))
    return tuple(calls)


def parse_request(body: Json) -> Request:
    functions = [_table(tool.get("function")) for tool in _tables(body.get("tools"))]
    return Request(
        messages=tuple(
            Message(role=_text(each.get("role")), content=_text(each.get("content")), calls=_calls(each))
            for each in _tables(body.get("messages"))
        ),
        tools={_text(function.get("name")): function.get("parameters") for function in functions},
        tool_choice=body.get("tool_choice"),
        parallel_calls=body.get("parallel_tool_calls") is not False,
        max_tokens=_count(body.get("max_completion_tokens") or body.get("max_tokens")),
    )


def _reply(message: Json, finish: Any, usage: Json) -> Reply:
    return Reply(
        content=_text(message.get("content")).strip(),
        reasoning=_text(message.get("reasoning") or message.get("reasoning_content")).strip(),
        calls=_calls(message),
        finish=_text(finish) or None,
        prompt_tokens=_count(usage.get("prompt_tokens")),
        completion_tokens=_count(usage.get("completion_tokens")),
    )


def parse_reply(text: str) -> Reply | None:
    """None where the body holds no completion."""
    body = _table(loads(text))
    choices = _tables(body.get("choices"))
    if not choices or not isinstance(choices[0].get("message"), dict):
        return None
    return _reply(choices[0]["message"], choices[0].get("finish_reason"), _table(body.get("usage")))


def parse_stream(text: str) -> Reply | None:
    """The reply that a client would rebuild from the events. None where there are none, or one is an error."""
    events = [_table(loads(line[5:])) for line in re.split(r"\r?\n", text) if line.startswith("data:")]
    choices = [choice for event in events for choice in _tables(event.get("choices"))]
    if not choices or any(event.get("error") for event in events):
        return None
    deltas = [_table(choice.get("delta")) for choice in choices]
    calls: dict[str, Json] = {}
    for part in (part for delta in deltas for part in _tables(delta.get("tool_calls"))):
        call = calls.setdefault(_text(part.get("index")), {"function": {"name": "", "arguments": ""}})
        call["id"] = call.get("id") or part.get("id")
        for key in ("name", "arguments"):
            call["function"][key] += _text(_table(part.get("function")).get(key))
    message = {
        "content": "".join(_text(delta.get("content")) for delta in deltas),
        "reasoning": "".join(_text(delta.get("reasoning") or delta.get("reasoning_content")) for delta in deltas),
        "tool_calls": list(calls.values()),
    }
    finish = next((choice["finish_reason"] for choice in reversed(choices) if choice.get("finish_reason")), None)
    return _reply(message, finish, next((_table(e["usage"]) for e in reversed(events) if e.get("usage")), {}))
