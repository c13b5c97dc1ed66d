"""Cases for a request's other fields."""

from pytest_abgate.scripted.family import Family
from pytest_abgate.suites.conformance.builtin.parts import with_a_call, with_a_text
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.wire.json_text import Json

_NULLABLE = ("stop", "n", "max_tokens", "top_p", "seed", "logprobs", "top_logprobs", "logit_bias", "presence_penalty")
_TWO: Json = {"n": 2, "temperature": 0.5}


def cases(family: Family) -> list[Case]:
    requests: dict[str, Json] = {
        "null-fields": dict.fromkeys((*_NULLABLE, "temperature")),
        "null-tools": dict.fromkeys(("tools", "tool_choice", "response_format")),
        "empty-stop-list": {"stop": []},
        "sampling-fields": {"temperature": 0.7, "top_p": 0.9, "seed": 7, "frequency_penalty": 0.5, "user": "ada"},
        "roomy-limit": {"max_completion_tokens": 4000},
        "n-texts": _TWO,
        "logprobs-of-text": {"logprobs": True},
        "top-logprobs": {"logprobs": True, "top_logprobs": 2},
    }
    made = [
        *(with_a_text(name, request=request) for name, request in requests.items()),
        with_a_call("n-calls", request=_TWO),
        with_a_call("logprobs-of-a-call", request={"logprobs": True}),
        with_a_call("logprobs-beside-tools", calls=(), text="Four apples.", request={"logprobs": True}),
        with_a_call("one-call-at-a-time", request={"parallel_tool_calls": False}),
    ]
    return [case.model_copy(update={"chunks": (1, 5)}) for case in made]
