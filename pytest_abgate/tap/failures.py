"""Sorts a failed request by what caused it. That decides whether it is retried, is scored, or stops the run.

Only a few answers are a server's own judgement of the request. Every other one counts as an outage, so a status that
we have never met costs a retry and never a score.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal

from pytest_abgate.wire.json_text import loads
from pytest_abgate.wire.loose import as_table
from pytest_abgate.wire.sse import decode_events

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


def failure_of(status: int, body: str) -> Failure:
    """Say what an answer with this status, which is not 200, is about."""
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
