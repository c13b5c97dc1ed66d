"""How an answer without a reply is named."""

import json

import pytest

from pytest_abgate.judge.contract import failure
from pytest_abgate.records import Exchange

ERROR = {"message": "temperature must not be negative, got -1"}


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("chat", {"error": ERROR}),
        ("messages", {"type": "error", "error": ERROR}),
        ("responses", {"type": "error", **ERROR}),
        ("responses", {"type": "response.failed", "response": {"id": "r", "output": [], "error": ERROR}}),
    ],
)
def test_an_error_event_is_named_by_the_servers_message(api, event):
    exchange = Exchange(party="agent", wire=api, request="{}", status=200, response=f"data: {json.dumps(event)}\n\n")

    fault = failure(exchange)

    assert fault.kind.startswith("a stream has an error event (temperature must not be negative")
    assert fault.detail == f"a stream has an error event: {ERROR['message']}"
