"""A model's address, what one request to it gave, and what caused a failure. The cause decides retries and blame."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pytest_abgate.json_text import as_table, loads
from pytest_abgate.wire.chat import CHAT
from pytest_abgate.wire.protocol import Wire
from pytest_abgate.wire.streams import decode_events

Failure = Literal["request", "gave up", "outage", "key", "billing"]
"""What a failure is about.

- `request`: the server read the request, and refused it or broke on it.
- `gave up`: a gateway lost its worker or stopped waiting. If that repeats on a live arm, the request is the cause.
- `outage`: load, or a proxy on the way.
- `key`: the key was refused.
- `billing`: the account may spend no more, which no wait will change.
"""

_ABOUT_THE_REQUEST = (400, 404, 405, 406, 413, 414, 415, 418, 422, 500, 501)
_GAVE_UP = (408, 502, 504)
_PAYMENT_REQUIRED, _TOO_MANY_REQUESTS, _OVERLOADED = 402, 429, 529
_CODE_FIELDS = ("code", "type", "status", "error_code", "error_type", "reason")
_BILLING_CODE = re.compile(
    r"billing|payment|credit|spend|usage_limit|budget_exceeded|insufficient_(quota|balance|funds)", re.IGNORECASE
)
_BILLING_WORDS = re.compile(
    r"insufficient_quota|credit balance|(spend|spending|usage)[_ ]limit|budget has been exceeded|"
    r"(insufficient|more|out of) credits",
    re.IGNORECASE,
)
"""These are narrower than the codes, since a message may quote a conversation, and a rate limit may mention billing."""
_MESSAGE_START = 300
_RATE_LIMIT_CODE = re.compile(r"rate_limit|too_many_requests|resource_exhausted|throttl", re.IGNORECASE)
_LOAD_CODE = re.compile(r"overload|unavailable|capacity|slow_down", re.IGNORECASE)

MAX_BODY_BYTES = 32 << 20
"""The largest request that the tap takes, and the largest answer."""


def failure_of(status: int, body: str) -> Failure:
    """Say what an answer with this status, which is not 200, is about.

    Only a few answers are a server's own judgement of the request. Every other one counts as an outage, so a status
    that we have never met costs a retry and never a score.
    """
    error = _error_in(loads(body)) or {"message": body}
    named = _status_named_by(error)
    if _PAYMENT_REQUIRED in (status, named):
        return "billing"
    if status in (401, 403):
        return "key"
    if status in _GAVE_UP:
        return "gave up"
    is_a_proxy_s_page = status >= 500 and body.lstrip().startswith("<")
    is_load = named in (_TOO_MANY_REQUESTS, _OVERLOADED)
    return "request" if status in _ABOUT_THE_REQUEST and not (is_load or is_a_proxy_s_page) else "outage"


def status_within(body: bytes) -> int | None:
    """Find an error that is not about the request in the body or the stream of a 200, and return a status for it."""
    if b'"error"' not in body:
        return None
    text = body.decode(errors="replace")
    for document in (text, *(event.data for event in decode_events(text))):
        status = _status_named_by(_error_in(loads(document)))
        if status and status not in _ABOUT_THE_REQUEST:
            return status
    return None


def _error_in(document: Any) -> dict[str, Any]:
    """The error in a body or an event, in any of the three APIs. It is empty if there is none."""
    table = as_table(document)
    error = table.get("error") or as_table(table.get("response")).get("error")
    if error:
        return error if isinstance(error, dict) else {"message": error}
    return {} if "choices" in table or not {"message", "code"} & table.keys() else table


def _status_named_by(error: dict[str, Any]) -> int | None:
    codes = list(_codes(error))
    message = error.get("message")
    says_billing = isinstance(message, str) and _BILLING_WORDS.search(message[:_MESSAGE_START])
    if says_billing or any(map(_BILLING_CODE.search, codes)):
        return _PAYMENT_REQUIRED
    if any(map(_RATE_LIMIT_CODE.search, codes)):
        return _TOO_MANY_REQUESTS
    if any(map(_LOAD_CODE.search, codes)):
        return _OVERLOADED
    return next((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), None)


def _codes(error: dict[str, Any]) -> Iterator[str]:
    for table in (error, as_table(error.get("details"))):
        yield from (str(table[key]) for key in _CODE_FIELDS if isinstance(table.get(key), str | int))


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
    may_be_an_idle_close: bool = False
    """Whether a kept connection closed before any response began. That is no server's fault."""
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
