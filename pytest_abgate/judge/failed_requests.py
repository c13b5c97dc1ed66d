"""The faults of a request that got no reply, or got one only on a later try."""

import re

from pytest_abgate.judge.checks import excerpt
from pytest_abgate.judge.fault_type import FaultType
from pytest_abgate.records import Exchange, Fault
from pytest_abgate.wire import WIRES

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
    meaning="The arm reset a connection or answered 502. Errors with no answer between them count once",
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
