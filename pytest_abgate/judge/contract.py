"""The referees of everything around a reply: whether one came, its status, its usage, and the API's contract."""

import re
from collections.abc import Iterator

from pytest_abgate.json_text import Json, as_table, as_text, loads
from pytest_abgate.judge import checks
from pytest_abgate.judge.checks import excerpt
from pytest_abgate.judge.fault_type import FaultType
from pytest_abgate.records import Exchange, Fault, Reply, Request
from pytest_abgate.wire import WIRES

PROTOCOL_VIOLATION = FaultType(
    "protocol_violation",
    meaning="A reply or a stream breaks its API's contract, as the official client or the spec states it",
    advice="how the candidate writes its replies and streams",
    harmless_to_scores=True,
)
BAD_LOGPROBS = FaultType(
    "bad_logprobs",
    meaning="A reply's logprobs leave tokens out, or list another number of likeliest tokens than was asked for",
    advice="how the candidate collects logprobs from its engine",
    harmless_to_scores=True,
)
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|[\w-]*\d[\w.-]*""")
"""The quotes, numbers and ids in an error's message, which differ between requests that fail for one cause."""
_LONGEST_CAUSE = 100

HTTP_ERROR = FaultType(
    "http_error",
    meaning="A live arm refused a request, or answered it without a completion",
    advice="the candidate's log",
)
TIMEOUT = FaultType(
    "timeout",
    meaning="A live arm did not answer a request in time",
    advice="the candidate's log and request_timeout",
)
CONNECTION_ERROR = FaultType(
    "connection_error",
    meaning="The arm reset a connection or answered 502. One outage counts once",
    advice="the candidate's log, and its connections to its workers",
    harmless_to_scores=True,
)
_OVERFLOW_WORDINGS = (
    r"context[_ ]?(length|window)",  # OpenAI, vLLM, SGLang, SMG and LiteLLM
    r"maximum (model|input) length|max_model_len",  # vLLM's engine
    r"exceeds the maximum allowed length",  # SGLang's scheduler, when its cache is smaller than the context
    r"context[_ ]size",  # llama.cpp
    r"prompt is too long",  # Anthropic, behind a router
)
_OVERFLOW = re.compile("|".join(_OVERFLOW_WORDINGS), re.IGNORECASE)


def failure(exchange: Exchange, *, is_valid: bool = True) -> Fault:
    """Name an answer that holds no reply. Its kind ends with the server's message, so that each cause is one defect."""
    body = exchange.response
    if exchange.status != 200:
        kind = f"{'a valid' if is_valid else 'an invalid'} request got the status {exchange.status}"
    elif event := WIRES[exchange.wire].stream_error(body):
        kind, body = "a stream has an error event", event
    else:
        kind = "the answer holds no completion"
        return Fault(name="http_error", kind=kind, detail=f"{kind}: {body[:200]}", part="status")
    table = as_table(loads(body))
    table = as_table(table.get("response")) or table  # A failed stream of the Responses API wraps its error.
    error = table.get("error") or table.get("detail") or table or body
    message = as_text(as_table(error).get("message") or (error if isinstance(error, str) else body))
    cause = " ".join(_PARTICULARS.sub("…", message[:1000]).split())[:_LONGEST_CAUSE]
    detail = exchange.error or f"{kind}: {message[:300]}"
    return Fault(name="http_error", kind=f"{kind} ({cause})" if cause else kind, detail=detail, part="status")


def breaches(exchange: Exchange) -> Iterator[Fault]:
    for breach in WIRES[exchange.wire].breaches(exchange.request, exchange.response, thorough=True):
        yield Fault(name=PROTOCOL_VIOLATION.name, kind=breach.kind, detail=breach.detail, part="contract")


def bad_call_ids(request: Request, reply: Reply) -> Iterator[Fault]:
    if seen := checks.bad_call_id.seen_in(request, reply):
        yield Fault(name="bad_call_id", kind="a call's id is missing or repeated", detail=seen, part="contract")


def miscounts(
    reply: Reply, document: Json, prompt_tokens: int | None, completion_tokens: range | None
) -> Iterator[Fault]:
    """Hold a reply's usage against what the engine got, and against the counts that are right for what it wrote."""
    if not document.get("usage"):
        return  # The contract says where usage is due, and a comparison shows that only one arm has it.
    details = {}
    if prompt_tokens and reply.prompt_tokens != prompt_tokens:
        details["prompt"] = f"usage has {reply.prompt_tokens or 0} prompt tokens, and the engine got {prompt_tokens}"
    if completion_tokens and (counted := reply.completion_tokens or 0) not in completion_tokens:
        details["completion"] = f"usage has {counted} completion tokens, and the engine wrote {completion_tokens[-1]}"
    usage = as_table(document["usage"])
    parts = (reply.prompt_tokens or 0) + (reply.completion_tokens or 0)
    if not details and usage.get("total_tokens", parts) != parts:
        details["total"] = f"usage has {as_text(usage['total_tokens'])} tokens in all, and its parts add up to {parts}"
    for side, detail in details.items():
        kind = f"usage miscounts the {side}"
        yield Fault(name=PROTOCOL_VIOLATION.name, kind=kind, detail=detail, part="fields", field="usage")


def zero_usage(reply: Reply, document: Json) -> Iterator[Fault]:
    """Find a count of 0, which is wrong whatever the engine got and wrote."""
    counts = {"prompt": reply.prompt_tokens, "completion": reply.completion_tokens}
    for side in (side for side, count in counts.items() if document.get("usage") and not count):
        kind, detail = f"usage miscounts the {side}", f"usage has 0 {side} tokens"
        yield Fault(name=PROTOCOL_VIOLATION.name, kind=kind, detail=detail, part="fields", field="usage")


def is_overflow(exchange: Exchange) -> bool:
    """Whether the request was refused because the conversation outgrew the model's context."""
    return exchange.status in (400, 413) and _OVERFLOW.search(exchange.response) is not None


def failure_faults(exchange: Exchange) -> tuple[Fault, ...]:
    """Name the fault of an exchange without a reply. Outgrowing the context is no fault of the stack."""
    if is_overflow(exchange):
        return ()
    detail = exchange.error or f"HTTP 200 without a completion: {excerpt(exchange.response)}"
    if not exchange.error and (event := WIRES[exchange.wire].stream_error(exchange.response)):
        detail = f"the stream has the error event {event[:300]}"
    return (Fault(name=TIMEOUT.name if exchange.timed_out else HTTP_ERROR.name, detail=detail),)
