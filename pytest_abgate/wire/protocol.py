"""What the tap, the judge and the replay need to know of an API, and what the APIs share: JSON bodies and events."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from pytest_abgate.json_text import Json, as_table, as_text, loads, loads_clipped
from pytest_abgate.records import Reply, Request
from pytest_abgate.wire.streams import decode_events, error_event

PROBE = "Reply with the word OK."


class Breach(NamedTuple):
    """One way in which a reply breaks its API's contract."""

    kind: str
    """The rule that was broken, in words that fit every instance."""
    detail: str

    @classmethod
    def at(cls, kind: str, part: Any) -> "Breach":
        """The breach of a rule by this part of a reply."""
        return cls(kind, f"{kind}: {json.dumps(part, ensure_ascii=False)[:160]}")


class ScoredToken(NamedTuple):
    """A token that a reply gives a log-probability for, and the number of likeliest tokens that it lists beside it."""

    text: str
    likeliest: int


class Layout(NamedTuple):
    """What a reply says beyond its texts and calls. A part is None where the API has no way of saying it."""

    text_before_calls: str | None = None
    names_a_stop_string: bool | None = None
    """Whether the reply says that a stop string ended it."""
    finished_calls: int | None = None
    """The number of calls that are marked as complete."""


class InexpressibleError(Exception):
    """An API has no equivalent of a part of a request. The message names that part."""


class Wire(Protocol):
    """One API: where it is served, and how its bodies are read. A server may send anything, so no reader raises."""

    name: str
    """The name under which an exchange records that it spoke this API."""
    path: str
    """The API's path below `/v1/`."""
    own_words: str
    """The API's longer keys and values. Masking one as if it were a secret would make a record unreadable."""

    def auth_headers(self, key: str) -> dict[str, str]:
        """The headers that carry a key."""

    def probes(self, model: str, *, limit_tokens: bool) -> Sequence[bytes]:
        """The bodies of the probes, cheapest first. Any live model answers at least one of them."""

    def looks_answered(self, body: bytes) -> bool:
        """Whether the body of a 200, whole or streamed, seems to hold a reply. This is quicker than reading it."""

    def read_request(self, body: str) -> Request:
        """The request that this body makes."""

    def read_reply(self, body: str) -> Reply | None:
        """The reply in a whole body, or None if it holds none."""

    def read_stream(self, body: str) -> Reply | None:
        """The reply that a client would rebuild from a stream, or None if it holds none or ends in an error."""

    def document(self, body: str, *, streamed: bool) -> Json:
        """A whole body as JSON, or what a stream adds up to, in the same form."""

    def replies_in(self, document: Json) -> list[Reply]:
        """Each reply of a document, for a request that asked for several."""

    def scored_tokens_in(self, document: Json) -> list[ScoredToken]:
        """The tokens of a document's first reply that have log-probabilities."""

    def layout_of(self, document: Json) -> Layout:
        """How a document's first reply is laid out."""

    def from_chat(self, request: Json) -> Json:
        """A Chat Completions request in this API's words. Raises `InexpressibleError` if that would change it."""

    def owes_reasoning(self, request: Json) -> bool:
        """Whether the reply to a request has to show the model's reasoning."""

    def stream_error(self, body: str) -> str | None:
        """The error event that a stream holds, as it was sent, or None."""

    def breaches(self, request: str, response: str, *, thorough: bool) -> Iterator[Breach]:
        """The breaches of the API's contract that would harm a client. `thorough` adds all others, and takes longer."""

    def canonical(self, body: bytes) -> bytes:
        """Normalise a request, so that layout and whitespace around what was said make no difference."""

    def for_model(self, body: str, model: str) -> str:
        """The same request, addressed to another model."""

    def streamed(self, body: str) -> str:
        """The same request, asking for a stream that ends with its token counts."""

    def whole(self, body: str) -> str:
        """The same request, asking for one whole reply."""

    def own_texts(self, body: str) -> list[str]:
        """The texts that the client put into a request's conversation and tools, without the API's own words."""

    def with_reasoning(self, body: str, reasoning: Sequence[str]) -> str:
        """The same request, with these texts as the reasoning of the assistant's last earlier turns."""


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


@dataclass(frozen=True)
class EventOrder:
    """An API's names for the events that frame a stream and its parts."""

    first: str
    last: tuple[str, ...]
    opens: str
    closes: str
    index: str
    """The field that holds a part's number."""

    def breaches(self, events: Sequence[Json], *, thorough: bool) -> Iterator[Breach]:
        """Yield the breaches at which the official clients raise an error, and with `thorough` the others too."""
        events = [event for event in events if event.get("type") != "ping"]
        types = [event.get("type") for event in events]
        if types[:1] != [self.first]:
            yield Breach.at(f"the stream does not start with {self.first}", types[:1])
        if not types or types[-1] not in self.last:
            yield Breach.at(f"the stream does not end with {self.last[0]}", types[-1:])
        is_open: list[bool] = []
        for event in (each for each in events if self.index in each):
            index = event[self.index]
            if event.get("type") == self.opens:
                if type(index) is not int or index != len(is_open):
                    yield Breach.at(f"{self.index} does not count up from 0", event)
                    return
                is_open.append(True)
            elif type(index) is not int or not 0 <= index < len(is_open):
                yield Breach.at(f"an event comes before its {self.opens}", event)
                return
            elif thorough and not is_open[index]:
                yield Breach.at(f"an event comes after its {self.closes}", event)
                return
            elif event.get("type") == self.closes:
                is_open[index] = False
        if thorough and any(is_open):
            yield Breach.at(f"a part has no {self.closes}", {self.index: is_open.index(True)})
