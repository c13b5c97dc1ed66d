"""OpenAI's Chat Completions API."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import JsonValue

from pytest_abgate.records import Call, Message, Reply, Request
from pytest_abgate.wire import chat_contract, chat_stream
from pytest_abgate.wire.json_text import Json, loads, loads_clipped, request_in
from pytest_abgate.wire.json_wire import PROBE, JsonWire
from pytest_abgate.wire.loose import as_count, as_table, as_tables, as_text, as_texts
from pytest_abgate.wire.protocol import Breach, Layout, ScoredToken

HARNESS_FIELDS = ("model", "messages", "tools", "stream", "seed")
"""The request fields that a harness sets, and that a leg's `sampling` may therefore not."""
# OpenAI's newer models refuse the first name, and a router that translates to Responses refuses a limit under 16.
# A reasoning model may refuse any limit within which it cannot finish.
_PROBE_LIMITS: tuple[Json, ...] = ({"max_tokens": 16}, {"max_completion_tokens": 16}, {})


class ChatCompletions(JsonWire):
    """The `Wire` for Chat Completions."""

    name = "chat"
    path = "chat/completions"
    own_words = "messages assistant function arguments tool_calls reasoning_content finish_reason completion_tokens"
    conversation_keys = ("messages", "tools")

    def probes(self, model: str, *, limit_tokens: bool) -> Sequence[bytes]:
        request = {"model": model, "messages": [{"role": "user", "content": PROBE}]}
        limits = _PROBE_LIMITS if limit_tokens else _PROBE_LIMITS[-1:]
        return [json.dumps(request | limit).encode() for limit in limits]

    def looks_answered(self, body: bytes) -> bool:
        return b'"choices"' in body

    def read_request(self, body: str) -> Request:
        request = request_in(body)
        functions = [as_table(tool.get("function")) for tool in as_tables(request.get("tools"))]
        choice = request.get("tool_choice")
        return Request(
            messages=read_messages(request.get("messages")),
            tools={as_text(function.get("name")): function.get("parameters") for function in functions},
            tool_choice="named" if isinstance(choice, dict) else as_text(choice) or None,
            named_tool=as_text(as_table(as_table(choice).get("function")).get("name")) or None,
            parallel_calls=request.get("parallel_tool_calls") is not False,
            max_tokens=as_count(request.get("max_completion_tokens") or request.get("max_tokens")),
            streamed=bool(request.get("stream")),
            model=as_text(request.get("model")) or None,
            stop=as_texts(request.get("stop")),
            has_format=as_table(request.get("response_format")).get("type") in ("json_object", "json_schema"),
            choices=as_count(request.get("n")) or 1,
            logprobs=(as_count(request.get("top_logprobs")) or 0) if request.get("logprobs") else None,
        )

    def read_reply(self, body: str) -> Reply | None:
        return _first_reply(self.document(body, streamed=False))

    def read_stream(self, body: str) -> Reply | None:
        return _first_reply(self.document(body, streamed=True))

    def document(self, body: str, *, streamed: bool) -> Json:
        return chat_stream.completion_of(body) if streamed else as_table(loads_clipped(body))

    def replies_in(self, document: Json) -> list[Reply]:
        replies = (read_choice(choice, document.get("usage")) for choice in as_tables(document.get("choices")))
        return [reply for reply in replies if reply]

    def scored_tokens_in(self, document: Json) -> list[ScoredToken]:
        choice = (as_tables(document.get("choices")) or [{}])[0]
        entries = as_tables(as_table(choice.get("logprobs")).get("content"))
        return [ScoredToken(as_text(each.get("token")), len(as_tables(each.get("top_logprobs")))) for each in entries]

    def layout_of(self, document: Json) -> Layout:
        return Layout()

    def from_chat(self, request: Json) -> Json:
        return request

    def owes_reasoning(self, request: Json) -> bool:
        return True

    def breaches(self, request: str, response: str, *, thorough: bool) -> Iterator[Breach]:
        yield from chat_contract.breaches(request_in(request), response, thorough=thorough)

    def canonical(self, body: bytes) -> bytes:
        try:
            request = json.loads(body)
            for message in request["messages"]:
                if isinstance(message.get("content"), str):
                    message["content"] = message["content"].strip()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return body
        return json.dumps(request, sort_keys=True).encode()

    def streamed(self, body: str) -> str:
        return json.dumps({**loads(body), "stream": True, "stream_options": {"include_usage": True}})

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
        Message(role=as_text(each.get("role")), content=as_text(each.get("content")), calls=_calls(each))
        for each in as_tables(messages)
    )


def read_choice(choice: Mapping[str, Any], usage: Any = None) -> Reply | None:
    """Read one choice of a completion, or return None if it has no message."""
    message = choice.get("message")
    if not isinstance(message, dict):
        return None
    return Reply(
        content=as_text(message.get("content")).strip(),
        reasoning=_reasoning(message).strip(),
        calls=_calls(message),
        finish=as_text(choice.get("finish_reason")) or None,
        prompt_tokens=as_count(as_table(usage).get("prompt_tokens")),
        completion_tokens=as_count(as_table(usage).get("completion_tokens")),
    )


def _first_reply(completion: Json) -> Reply | None:
    choices = as_tables(completion.get("choices"))
    return read_choice(choices[0], completion.get("usage")) if choices else None


def read_saved_completion(saved: Mapping[str, Any]) -> Reply:
    """Read what a harness kept of a completion, which may be all of it or only its first choice."""
    choice = (as_tables(saved.get("choices")) or [dict(saved)])[0]
    return read_choice({**choice, "message": as_table(choice.get("message"))}) or Reply()


def _reasoning(message: Json) -> str:
    """Read a message's reasoning, from a field that vLLM and SMG name differently."""
    return as_text(message.get("reasoning") or message.get("reasoning_content"))


def _calls(message: Json) -> tuple[Call, ...]:
    calls = []
    for call in as_tables(message.get("tool_calls")):
        function = as_table(call.get("function"))
        given = function.get("arguments")
        # Anything but a string is already a fault; its kind is all that has to survive.
        arguments: JsonValue = given if isinstance(given, str) or len(json.dumps(given)) < 200 else [json.dumps(given)]
        calls.append(Call(name=as_text(function.get("name")), arguments=arguments, id=as_text(call.get("id")) or None))
    return tuple(calls)
