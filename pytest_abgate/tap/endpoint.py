"""A model's address, and what one request to it gave."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from pytest_abgate.tap.failures import Failure, failure_of
from pytest_abgate.wire.chat import CHAT
from pytest_abgate.wire.protocol import Wire

MAX_BODY_BYTES = 32 << 20
"""The largest request that the tap takes, and the largest answer."""


@dataclass(frozen=True)
class Endpoint:
    """Where a model's requests go, and the key and headers that go with them."""

    model: str
    url: str | None
    """The base that an API's path goes after. A provider that litellm knows needs none."""
    key: str | None = field(default=None, repr=False)
    through_litellm: bool = False
    """Whether litellm has to translate, because the provider does not speak OpenAI's protocol."""
    headers: Mapping[str, str] = field(default_factory=dict)
    wire: Wire = CHAT
    """The API through which the model is probed."""
    reuses_connections: bool = True
    """Whether a connection may serve several requests. If not, a reset cannot be the close of an idle connection."""
    billed_models: tuple[str, ...] = ()
    """The models, as `prices` names them, one of which a call is billed for."""


@dataclass(frozen=True)
class Answer:
    """The outcome of one request: the server's response, or the reason why none came."""

    status: int | None = None
    """The HTTP status. It is None if no whole response came, and `trouble` then says why."""
    body: bytes = b""
    content_type: str = "application/json"
    retry_after: float | None = None
    trouble: str = ""
    timed_out: bool = False
    retryable: bool = False
    """Whether the connection failed, so that the request is worth sending again."""
    seconds: float = 0.0
    """The time spent waiting for the server over all tries, without the pauses between them."""
    retries: int = 0
    served_by: str | None = None
    connection_error: str | None = None
    """The reset or the 502 that one of the tries met, if that counts as a new event."""
    over_budget: bool = False
    """Whether the request was not sent, because of `max_cost`. Its status is then that of a billing error."""

    @property
    def ok(self) -> bool:
        return self.status == 200

    @functools.cached_property
    def failure(self) -> Failure | None:
        """What the failure is about. It is None for a 200, and for a timeout or another answer without a status."""
        if self.status is None or self.ok:
            return "outage" if self.retryable else None
        return failure_of(self.status, self.body.decode(errors="replace"))

    @property
    def key_refused(self) -> bool:
        return self.failure == "key"

    @property
    def out_of_quota(self) -> bool:
        return self.failure == "billing"

    @property
    def is_temporary(self) -> bool:
        """Whether the same request may well be answered a little later."""
        return self.failure in ("outage", "gave up")

    @property
    def is_rate_limited(self) -> bool:
        return self.status == 429 and not self.out_of_quota

    @property
    def error(self) -> str | None:
        """One line that says what went wrong, or None for a 200."""
        if self.ok:
            return None
        if self.over_budget:
            return self.trouble
        words = self.trouble if self.status is None else f"HTTP {self.status}: {_message(self.body)}".rstrip(": ")
        if self.out_of_quota:
            return f"{words}; the key's account may spend no more, so check its billing"
        return f"{words} (after {self.retries} retries)" if self.retries else words


def _message(body: bytes) -> str:
    """The message in an error's body, or else the body itself, as one short line."""
    text = body.decode(errors="replace")
    try:
        parsed = json.loads(text)
        error = parsed.get("error", parsed)
        text = f"{error['message']} [{error['code']}]" if isinstance(error.get("code"), str) else str(error["message"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    return " ".join(text.encode(errors="replace").decode().split())[:300]
