"""OpenAI's Chat Completions API: how its requests, replies and streams are read, and the contract that they obey."""

import functools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import JsonValue

from pytest_abgate.json_text import (
    Json,
    as_count,
    as_table,
    as_tables,
    as_text,
    as_texts,
    loads,
    loads_clipped,
    request_in,
)
from pytest_abgate.records import Call, Message, Reply, Request
from pytest_abgate.wire.protocol import PROBE, Breach, JsonWire, Layout, ScoredToken
from pytest_abgate.wire.streams import decode_events, error_event

HARNESS_FIELDS = ("model", "messages", "tools", "stream", "seed")
"""The request fields that a harness sets, and that a leg's `sampling` may therefore not."""
# OpenAI's newer models refuse the first name, and a router that translates to Responses refuses a limit under 16.
# A reasoning model may refuse any limit within which it cannot finish.
_PROBE_LIMITS: tuple[Json, ...] = ({"max_tokens": 16}, {"max_completion_tokens": 16}, {})

_GRAMMAR_FIELDS = ("regex", "ebnf", "guided_choice", "guided_regex", "guided_json", "guided_grammar")
_DONE = "[DONE]"
_TEXTS = ("content", "reasoning", "reasoning_content")


class ChatCompletions(JsonWire):
    """The `Wire` for Chat Completions."""

    name = "chat"
    path = "chat/completions"
    own_words = "messages assistant function arguments tool_calls reasoning_content finish_reason completion_tokens"
    conversation_keys: tuple[str, ...] = ("messages", "tools")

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
            grammar_field=grammar_field_in(request),
            choices=as_count(request.get("n")) or 1,
            logprobs=(as_count(request.get("top_logprobs")) or 0) if request.get("logprobs") else None,
        )

    def read_reply(self, body: str) -> Reply | None:
        return _first_reply(self.document(body, streamed=False))

    def read_stream(self, body: str) -> Reply | None:
        return _first_reply(self.document(body, streamed=True))

    def document(self, body: str, *, streamed: bool) -> Json:
        return completion_of(body) if streamed else as_table(loads_clipped(body))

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
        yield from _breaches(request_in(request), response, thorough=thorough)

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


def grammar_field_in(request: Json) -> str | None:
    """Name the field by which a request asks for a grammar in the words of vLLM, SGLang or Dynamo, if it has one."""
    given = [name for name in _GRAMMAR_FIELDS if request.get(name)]
    given += [
        f"structured_outputs.{name}" for name, each in as_table(request.get("structured_outputs")).items() if each
    ]
    if as_table(request.get("response_format")).get("type") == "structural_tag":
        given.append("response_format.format")
    return next(iter(given), None)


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


@functools.lru_cache(maxsize=64)
def _parsed(body: str) -> tuple[list[str], list[Json]]:
    """A stream's events, and the chunks among them. Both its reply and its contract are read from these."""
    events = [event.data for event in decode_events(body)]
    return events, [as_table(loads_clipped(data)) for data in events if data != _DONE]


def completion_of(body: str) -> Json:
    """The completion that a stream adds up to. It is empty if the stream ends in an error."""
    if error_event(body):
        return {}
    _, chunks = _parsed(body)
    choices = by_index(choice for chunk in chunks for choice in as_tables(chunk.get("choices")))
    completion = last_values(chunks)
    return completion | {"choices": [_joined_choice(choices[index]) for index in sorted(choices)]}


def by_index(parts: Iterable[Json]) -> dict[str, list[Json]]:
    """Group the parts of choices or of calls. A part without an index belongs to the first."""
    groups: dict[str, list[Json]] = {}
    for part in parts:
        groups.setdefault(as_text(part.get("index") or 0), []).append(part)
    return groups


def last_values(parts: Sequence[Json]) -> Json:
    return {key: value for part in parts for key, value in part.items() if value not in (None, "", {})}


def _joined_choice(parts: Sequence[Json]) -> Json:
    deltas = [as_table(part.get("delta")) for part in parts]
    calls = by_index(call for delta in deltas for call in as_tables(delta.get("tool_calls")))
    message = last_values(deltas) | {key: "".join(as_text(each.get(key)) for each in deltas) or None for key in _TEXTS}
    message["tool_calls"] = [_joined_call(each) for each in calls.values()]
    scores = [each for part in parts for each in as_tables(as_table(part.get("logprobs")).get("content"))]
    choice = {key: value for key, value in last_values(parts).items() if key != "delta"}
    return choice | {"message": message, "logprobs": {"content": scores} if scores else None}


def _joined_call(parts: Sequence[Json]) -> Json:
    functions = [as_table(part.get("function")) for part in parts]
    return last_values(parts) | {
        "id": next((part["id"] for part in parts if part.get("id")), None),
        "function": last_values(functions)
        | {key: "".join(as_text(each.get(key)) for each in functions) for key in ("name", "arguments")},
    }


def _breaches(request: Json, response: str, *, thorough: bool) -> Iterator[Breach]:
    """Yield each breach whose effect on a client is plain, and with `thorough` also those that only the spec names."""
    if not request.get("stream"):
        completion = as_table(loads_clipped(response))
        found = list(_of_a_whole_reply(completion))
        parts = [completion]
    else:
        events, parts = _parsed(response)
        found = list(_of_a_stream(parts))
        if thorough:
            found += of_a_streams_frame(request, events, parts)
    yield from found
    # The official client's complaints would only repeat those above, in other words.
    if thorough and not found:
        from pytest_abgate.wire import chat_client  # Importing openai takes a second.

        yield from chat_client.complaints(parts, streamed=bool(request.get("stream")))


def _of_a_whole_reply(completion: Json) -> Iterator[Breach]:
    for choice in as_tables(completion.get("choices")):
        message = as_table(choice.get("message"))
        if message.get("role") != "assistant":
            yield Breach.at("the reply does not have the role assistant", message)
        if not choice.get("finish_reason"):
            yield Breach.at("the reply has no finish reason", choice)
        for call in as_tables(message.get("tool_calls")):
            if call.get("type") != "function":
                yield Breach.at("a call does not have the type function", call)


def _of_a_stream(chunks: Sequence[Json]) -> Iterator[Breach]:
    choices = [choice for chunk in chunks for choice in as_tables(chunk.get("choices"))]
    if not all(chunks):
        yield Breach("an event is no JSON object", "an event of the stream is no JSON object")
    # Several choices are written side by side, so any of them may come first.
    yield from _of_indices("choices", sorted(choices, key=lambda choice: as_count(choice.get("index")) or 0))
    for parts in by_index(choices).values():
        deltas = [as_table(part.get("delta")) for part in parts]
        if not any(delta.get("role") == "assistant" for delta in deltas):
            yield Breach.at("the reply does not have the role assistant", parts[0])
        yield from _of_the_finish(parts)
        calls = [call for delta in deltas for call in as_tables(delta.get("tool_calls"))]
        yield from _of_indices("calls", calls)
        for call in by_index(calls).values():
            yield from _of_a_streamed_call(call)


def _of_indices(name: str, parts: Sequence[Json]) -> Iterator[Breach]:
    """Clients keep choices and calls in lists, so each new index has to be the next one."""
    count = 0
    for part in parts:
        if type(part.get("index")) is not int or not 0 <= part["index"] <= count:
            yield Breach.at(f"the indices of the {name} do not count up from 0", part)
            return
        count = max(count, part["index"] + 1)


def _of_the_finish(parts: Sequence[Json]) -> Iterator[Breach]:
    finished = [place for place, part in enumerate(parts) if part.get("finish_reason")]
    if not finished:
        yield Breach.at("the reply has no finish reason", parts[-1])
        return
    for part in parts[finished[0] + 1 :]:
        if any(value for key, value in as_table(part.get("delta")).items() if key != "role"):
            yield Breach.at("a finish reason comes before the end of the stream", parts[finished[0]])
            return


def _of_a_streamed_call(parts: Sequence[Json]) -> Iterator[Breach]:
    if not any(part.get("type") == "function" for part in parts):
        yield Breach.at("a call does not have the type function", parts[0])
    # Clients join all the texts of a call's parts, its id among them.
    if len(with_ids := [part for part in parts if part.get("id")]) > 1:
        yield Breach.at("a call has an id in several chunks", with_ids[1])
    for part in parts:
        if not isinstance(as_table(part.get("function")).get("arguments"), str | None):
            yield Breach.at("a call's arguments are streamed as something other than text", part)


def of_a_streams_frame(request: Json, events: Sequence[str], chunks: Sequence[Json]) -> Iterator[Breach]:
    if events[-1:] != [_DONE]:
        yield Breach.at(f"the stream does not end with {_DONE}", "".join(events[-1:]))
    if len(ids := list(dict.fromkeys(as_text(chunk.get("id")) for chunk in chunks))) > 1:
        yield Breach.at("the chunks have different ids", ids[:2])
    for parts in by_index(choice for chunk in chunks for choice in as_tables(chunk.get("choices"))).values():
        # The official client joins the roles into one word.
        if len(with_roles := [part for part in parts if as_table(part.get("delta")).get("role")]) > 1:
            yield Breach.at("the role is in several chunks", with_roles[1])
    for field in ("model", "system_fingerprint", "service_tier"):
        if len(values := {str(chunk[field]) for chunk in chunks if chunk.get(field)}) > 1:
            yield Breach.at(f"the chunks differ in their {field}", sorted(values))
    wants_usage = as_table(request.get("stream_options")).get("include_usage")
    if wants_usage and not any(chunk.get("usage") for chunk in chunks):
        yield Breach.at("the stream has no usage, although the request asks for it", chunks[-1:])
