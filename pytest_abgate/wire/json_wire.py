"""What all the APIs have in common: JSON bodies with a `model` and a `stream` switch, and server-sent events."""

import json
from collections.abc import Iterator
from typing import Any

from pytest_abgate.records import Reply
from pytest_abgate.wire.json_text import Json, loads, loads_clipped
from pytest_abgate.wire.loose import as_table, as_text
from pytest_abgate.wire.protocol import ScoredToken, Wire
from pytest_abgate.wire.sse import decode_events, error_event

PROBE = "Reply with the word OK."


class JsonWire(Wire):
    """The base of the built-in wires."""

    conversation_keys: tuple[str, ...]
    """The request's fields that hold the conversation and the tools."""

    def auth_headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"}

    def read_reply(self, body: str) -> Reply | None:
        return next(iter(self.replies_in(self.document(body, streamed=False))), None)

    def read_stream(self, body: str) -> Reply | None:
        return next(iter(self.replies_in(self.document(body, streamed=True))), None)

    def scored_tokens_in(self, document: Json) -> list[ScoredToken]:
        return []

    def stream_error(self, body: str) -> str | None:
        return error_event(body)

    def canonical(self, body: bytes) -> bytes:
        request = loads(body.decode(errors="replace"))
        return body if request is None else json.dumps(request, sort_keys=True).encode()

    def for_model(self, body: str, model: str) -> str:
        return json.dumps({**loads(body), "model": model})

    def streamed(self, body: str) -> str:
        return json.dumps({**loads(body), "stream": True})

    def whole(self, body: str) -> str:
        return json.dumps({key: each for key, each in loads(body).items() if key not in ("stream", "stream_options")})

    def own_texts(self, body: str) -> list[str]:
        request = as_table(loads_clipped(body))
        return list(_own_texts([request.get(key) for key in self.conversation_keys], keys_too=False))


def events_of(body: str) -> list[Json]:
    """The data of each event of a stream, other than a closing `[DONE]`."""
    return [as_table(loads_clipped(event.data)) for event in decode_events(body) if event.data != "[DONE]"]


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
                yield from _own_texts(loads_clipped(each), keys_too=True)
            if keys_too or key not in ("role", "type"):
                yield from _own_texts(each, keys_too=key == "properties")
    elif value is not None:
        yield as_text(value)
