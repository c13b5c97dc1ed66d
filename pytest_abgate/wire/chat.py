"""OpenAI's Chat Completions API."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import JsonValue

from pytest_abgate.records import Call, Message, Reply, Request
from pytest_abgate.wire.json_text import Json, clipped, loads
from pytest_abgate.wire.sse import decode_events

HARNESS_FIELDS = ("model", "messages", "tools", "stream", "seed")
"""The request fields that a harness sets, and that a leg's `sampling` may therefore not."""
# OpenAI's newer models refuse the first name, and a router that translates to Responses refuses a limit under 16.
# A reasoning model may refuse any limit within which it cannot finish.
_PROBE_LIMITS: tuple[Json, ...] = ({"max_tokens": 16}, {"max_completion_tokens": 16}, {})


class ChatCompletions:
    """The `Wire` for Chat Completions."""

    name = "chat"
    path = "chat/completions"
    own_words = "messages assistant function arguments tool_calls reasoning_content finish_reason completion_tokens"

    def auth_headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"}

    def probes(self, model: str, *, limit_tokens: bool) -> Sequence[bytes]:
        request = {"model": model, "messages": [{"role": "user", "content": "Reply with the word OK."}]}
        limits = _PROBE_LIMITS if limit_tokens else _PROBE_LIMITS[-1:]
        return [json.dumps(request | limit).encode() for limit in limits]

    def looks_answered(self, body: bytes) -> bool:
        return b'"choices"' in body

    def status_within(self, body: bytes) -> int | None:
        if b'"error"' not in body:
            return None
        text = body.decode(errors="replace")
        documents = [text, *(event.data for event in decode_events(text))]
        for error in (_table(_table(loads(each)).get("error")) for each in documents):
            for code in (str(clipped(error.get(key))) for key in ("code", "status", "type")):
                if re.fullmatch("[45][0-9][0-9]", code):
                    return int(code)
                if code.startswith("rate_limit"):
                    return 429
        return None

    def read_request(self, body: str) -> Request:
        request = _table(loads(body))
        functions = [_table(tool.get("function")) for tool in _tables(request.get("tools"))]
        choice = request.get("tool_choice")
        return Request(
            messages=read_messages(request.get("messages")),
            tools={_text(function.get("name")): function.get("parameters") for function in functions},
            tool_choice="named" if isinstance(choice, dict) else _text(choice) or None,
            named_tool=_text(_table(_table(choice).get("function")).get("name")) or None,
            parallel_calls=request.get("parallel_tool_calls") is not False,
            max_tokens=_count(request.get("max_completion_tokens") or request.get("max_tokens")),
            streamed=bool(request.get("stream")),
            model=_text(request.get("model")) or None,
            stop=_texts(request.get("stop")),
        )

    def read_reply(self, body: str) -> Reply | None:
        completion = _table(clipped(loads(body)))
        choices = _tables(completion.get("choices"))
        return read_choice(choices[0], completion.get("usage")) if choices else None

    def read_stream(self, body: str) -> Reply | None:
        chunks = [_table(clipped(loads(event.data))) for event in decode_events(body)]
        choices = [choice for chunk in chunks for choice in _tables(chunk.get("choices"))]
        if not choices or any(chunk.get("error") for chunk in chunks):
            return None
        message = _joined([_table(choice.get("delta")) for choice in choices])
        finish = next((choice["finish_reason"] for choice in reversed(choices) if choice.get("finish_reason")), None)
        usage = next((chunk["usage"] for chunk in reversed(chunks) if chunk.get("usage")), None)
        return read_choice({"message": message, "finish_reason": finish}, usage)

    def canonical(self, body: bytes) -> bytes:
        try:
            request = json.loads(body)
            for message in request["messages"]:
                if isinstance(message.get("content"), str):
                    message["content"] = message["content"].strip()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return body
        return json.dumps(request, sort_keys=True).encode()

    def for_model(self, body: str, model: str) -> str:
        return json.dumps({**loads(body), "model": model})

    def streamed(self, body: str) -> str:
        return json.dumps({**loads(body), "stream": True, "stream_options": {"include_usage": True}})

    def whole(self, body: str) -> str:
        return json.dumps({key: each for key, each in loads(body).items() if key not in ("stream", "stream_options")})

    def own_texts(self, body: str) -> list[str]:
        request = _table(clipped(loads(body)))
        return list(_own_texts([request.get("messages"), request.get("tools")], keys_too=False))

    def with_reasoning(self, body: str, reasoning: Sequence[str]) -> str:
        request = loads(body)
        turns = [message for message in request["messages"] if message.get("role") == "assistant"]
        for message, text in zip(reversed(turns), reversed(reasoning), strict=False):
            # vLLM and SMG both read this name. SMG refuses a message that has `reasoning` as well.
            message["reasoning_content"] = text
        return json.dumps(request)


CHAT = ChatCompletions()


def read_messages(messages: Any) -> tuple[Message, ...]:
    """Read a conversation. Some harnesses also save theirs in this form."""
    return tuple(
        Message(role=_text(each.get("role")), content=_text(each.get("content")), calls=_calls(each))
        for each in _tables(messages)
    )


def read_choice(choice: Mapping[str, Any], usage: Any = None) -> Reply | None:
    """Read one choice of a completion, or return None if it has no message."""
    message = choice.get("message")
    if not isinstance(message, dict):
        return None
    return Reply(
        content=_text(message.get("content")).strip(),
        reasoning=_reasoning(message).strip(),
        calls=_calls(message),
        finish=_text(choice.get("finish_reason")) or None,
        prompt_tokens=_count(_table(usage).get("prompt_tokens")),
        completion_tokens=_count(_table(usage).get("completion_tokens")),
    )


def read_saved_completion(saved: Mapping[str, Any]) -> Reply:
    """Read what a harness kept of a completion, which may be all of it or only its first choice."""
    choice = (_tables(saved.get("choices")) or [dict(saved)])[0]
    return read_choice({**choice, "message": _table(choice.get("message"))}) or Reply()


def _own_texts(value: Any, *, keys_too: bool) -> Iterator[str]:
    """Yield the texts that a client chose: all values but the API's own, and the names of properties and arguments."""
    if isinstance(value, list):
        for each in value:
            yield from _own_texts(each, keys_too=keys_too)
    elif isinstance(value, dict):
        for key, each in value.items():
            if keys_too:
                yield key
            if key == "arguments" and isinstance(each, str):
                yield from _own_texts(clipped(loads(each)), keys_too=True)
            if keys_too or key not in ("role", "type"):
                yield from _own_texts(each, keys_too=key == "properties")
    elif value is not None:
        yield _text(value)


def _joined(deltas: Sequence[Json]) -> Json:
    """The message that a stream's deltas add up to."""
    parts_by_index: dict[str, list[Json]] = {}
    for delta in deltas:
        for part in _tables(delta.get("tool_calls")):
            parts_by_index.setdefault(_text(part.get("index")), []).append(part)
    return {
        "content": "".join(_text(delta.get("content")) for delta in deltas),
        "reasoning": "".join(map(_reasoning, deltas)),
        "tool_calls": [_joined_call(parts) for parts in parts_by_index.values()],
    }


def _joined_call(parts: Sequence[Json]) -> Json:
    functions = [_table(part.get("function")) for part in parts]
    return {
        "id": next((part["id"] for part in parts if part.get("id")), None),
        "function": {key: "".join(_text(each.get(key)) for each in functions) for key in ("name", "arguments")},
    }


def _reasoning(message: Json) -> str:
    """Read a message's reasoning, from a field that vLLM and SMG name differently."""
    return _text(message.get("reasoning") or message.get("reasoning_content"))


def _table(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _tables(value: Any) -> list[Json]:
    return [_table(each) for each in value] if isinstance(value, list) else []


def _text(value: Any) -> str:
    """Read any value as text: a string as it is, content parts joined, None as empty, and the rest as JSON."""
    if isinstance(value, list):
        return "".join(_text(part.get("text")) for part in _tables(value))
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def _texts(value: Any) -> tuple[str, ...]:
    """Read a field that holds one text or a list of them."""
    return tuple(each for each in (value if isinstance(value, list) else [value]) if each and isinstance(each, str))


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
