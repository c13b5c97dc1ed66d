"""OpenAI's Completions API, in which a prompt goes to the model as it is, and its output comes back unparsed."""

import json
from collections.abc import Iterator, Sequence

from pytest_abgate.json_text import Json, as_count, as_table, as_tables, as_text, as_texts, loads_clipped, request_in
from pytest_abgate.records import Message, Reply, Request
from pytest_abgate.wire.chat import ChatCompletions, by_index, grammar_field_in, last_values, of_a_streams_frame
from pytest_abgate.wire.protocol import Breach, InexpressibleError, ScoredToken, events_of
from pytest_abgate.wire.streams import decode_events

_USUAL_LIMIT = 1000
"""The API's own default is 16 tokens."""


class Completions(ChatCompletions):
    """The `Wire` for Completions."""

    name = path = "completions"
    conversation_keys = ("prompt",)

    def probes(self, model: str, *, limit_tokens: bool) -> Sequence[bytes]:
        # An engine without a tokenizer takes only ids. SGLang takes a prompt of the id 0 for an empty one.
        return [json.dumps({"model": model, "prompt": [1], "max_tokens": 1}).encode()]

    def read_request(self, body: str) -> Request:
        request = request_in(body)
        return Request(
            messages=tuple(Message(role="user", content=text) for text in as_texts(request.get("prompt"))),
            max_tokens=as_count(request.get("max_tokens")),
            streamed=bool(request.get("stream")),
            model=as_text(request.get("model")) or None,
            stop=as_texts(request.get("stop")),
            grammar_field=grammar_field_in(request),
            choices=as_count(request.get("n")) or 1,
            logprobs=as_count(request.get("logprobs")),
        )

    def read_reply(self, body: str) -> Reply | None:
        return next(iter(self.replies_in(self.document(body, streamed=False))), None)

    def read_stream(self, body: str) -> Reply | None:
        return next(iter(self.replies_in(self.document(body, streamed=True))), None)

    def document(self, body: str, *, streamed: bool) -> Json:
        if not streamed:
            return as_table(loads_clipped(body))
        return {} if self.stream_error(body) else _joined(events_of(body))

    def replies_in(self, document: Json) -> list[Reply]:
        choices = [each for each in as_tables(document.get("choices")) if isinstance(each.get("text"), str)]
        as_chat = [each | {"message": {"content": each["text"]}} for each in choices]
        return super().replies_in(document | {"choices": as_chat})

    def scored_tokens_in(self, document: Json) -> list[ScoredToken]:
        logprobs = as_table((as_tables(document.get("choices")) or [{}])[0].get("logprobs"))
        tokens, tops = _listed(logprobs.get("tokens")), as_tables(logprobs.get("top_logprobs"))
        return [
            ScoredToken(as_text(token), len(tops[place]) if place < len(tops) else 0)
            for place, token in enumerate(tokens)
        ]

    def from_chat(self, request: Json) -> Json:
        messages = as_tables(request.get("messages"))
        if len(messages) != 1 or request.keys() & {"tools", "tool_choice", "response_format", "max_completion_tokens"}:
            raise InexpressibleError("more than one text")
        fields = {key: value for key, value in request.items() if key not in ("messages", "logprobs", "top_logprobs")}
        logprobs = {"logprobs": request.get("top_logprobs", 0)} if request.get("logprobs") else {}
        return {"max_tokens": _USUAL_LIMIT, **fields, **logprobs, "prompt": as_text(messages[0].get("content"))}

    def breaches(self, request: str, response: str, *, thorough: bool) -> Iterator[Breach]:
        asked = request_in(request)
        document = self.document(response, streamed=bool(asked.get("stream")))
        for choice in as_tables(document.get("choices")):
            if not choice.get("finish_reason"):
                yield Breach.at("the reply has no finish reason", choice)
        if thorough and document.get("object") != "text_completion":
            yield Breach.at("the reply is no text_completion", document.get("object"))
        if thorough and asked.get("stream"):
            yield from of_a_streams_frame(asked, [each.data for each in decode_events(response)], events_of(response))

    def with_reasoning(self, body: str, reasoning: Sequence[str]) -> str:
        return body


COMPLETIONS = Completions()


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _joined(chunks: Sequence[Json]) -> Json:
    """The completion that a stream's chunks add up to."""
    choices = by_index(choice for chunk in chunks for choice in as_tables(chunk.get("choices")))
    return last_values(chunks) | {"choices": [_joined_choice(choices[index]) for index in sorted(choices)]}


def _joined_choice(parts: Sequence[Json]) -> Json:
    logprobs: dict[str, list[object]] = {}
    for part in parts:
        for key, values in as_table(part.get("logprobs")).items():
            logprobs.setdefault(key, []).extend(_listed(values))
    text = "".join(as_text(part.get("text")) for part in parts)
    return last_values(parts) | {"text": text, "logprobs": logprobs or None}
