"""What the tap, the checks and the replay need to know of an API."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from pytest_abgate.records import Reply, Request
from pytest_abgate.wire.json_text import Json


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
