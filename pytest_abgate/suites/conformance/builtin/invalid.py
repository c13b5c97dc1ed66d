"""Cases for invalid requests, which have to give a 4xx and never a 5xx."""

from typing import Any

from pytest_abgate.records import Call
from pytest_abgate.scripted.family import Family
from pytest_abgate.suites.conformance.builtin.parts import CALL, call_and_results, with_a_call
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.wire import chat_requests as chat
from pytest_abgate.wire.json_text import Json


def cases(family: Family) -> list[Case]:
    asking, result = call_and_results()
    broken_call = chat.message("assistant", None, [Call(name=CALL.name, arguments='{"order_id":', id="call_0")])
    broken_schema = {"name": "pick", "schema": {"type": "fruit"}}
    refused: dict[str, Json] = {
        "no-messages": {"messages": []},
        "messages-as-text": {"messages": "Hi"},
        "negative-temperature": {"temperature": -1},
        "temperature-as-text": {"temperature": "warm"},
        "top-p-over-one": {"top_p": 2},
        "no-choices": {"n": 0},
        "negative-limit": {"max_tokens": -1},
        "choice-not-offered": chat.named_choice("drop_table"),
        "choice-unknown": chat.tool_choice("sometimes"),
        "required-without-tools": chat.tool_choice("required") | {"tools": None},
        "format-unknown": {"response_format": {"type": "yaml"}},
        "format-without-schema": {"response_format": {"type": "json_schema"}},
    }
    # Some servers take these, which harms nobody.
    doubtful: dict[str, dict[str, Any]] = {
        "unknown-role": {"history": [chat.message("narrator", "Meanwhile.")]},
        "result-without-a-call": {"history": [result]},
        "result-without-an-id": {"history": [asking, chat.message("tool", "Sent.")]},
        "broken-arguments": {"history": [broken_call, result]},
        "null-user-content": {"history": [chat.message("user", None)]},
        "broken-schema": {"request": {"response_format": {"type": "json_schema", "json_schema": broken_schema}}},
    }
    return [
        *(with_a_call(name, request=request, status="4xx", chunks=(5,)) for name, request in refused.items()),
        *(with_a_call(name, status=(200, "4xx"), open=True, chunks=(), **more) for name, more in doubtful.items()),
    ]
