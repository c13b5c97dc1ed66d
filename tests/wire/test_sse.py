"""Server-sent events, and the replies that Chat Completions streams in them."""

import json

import pytest
from hypothesis import strategies as st

from pytest_abgate.wire import WIRES
from pytest_abgate.wire.streams import Event, decode_events
from tests.support.seeded import given

CHAT = WIRES["chat"]


def chunk(finish=None, **delta):
    return json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}, ensure_ascii=False)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_fields_comments_and_line_ends_are_read_as_the_standard_says(end):
    lines = ["\ufeff: keep-alive", "", "event: ping", "data:a", "data:  b", "id: 1", "", "data: c", "", "data: cut", ""]

    assert list(decode_events(end.join(lines))) == [Event("ping", "a\n b"), Event("message", "c")]


@given(st.lists(st.text(), min_size=1))
def test_any_text_survives_a_stream(pieces):
    """Python's `splitlines` would also split at U+2028 and its like, which JSON leaves as they are."""
    chunks = [*(chunk(content=piece) for piece in pieces), chunk("stop"), "[DONE]"]
    reply = CHAT.read_stream("".join(f"data: {each}\n\n" for each in chunks))

    assert reply.content == "".join(pieces).strip()


def test_a_call_is_rebuilt_from_its_pieces():
    opening = {"index": 0, "id": "1", "function": {"name": "f", "arguments": '{"a"'}}
    rest = {"index": 0, "function": {"arguments": ": 1}"}}
    chunks = [chunk(tool_calls=[opening]), chunk(tool_calls=[rest]), chunk("tool_calls")]
    reply = CHAT.read_stream("".join(f"data:{each}\r\n\r\n" for each in chunks))

    assert [(call.name, call.arguments) for call in reply.calls] == [("f", '{"a": 1}')]
    assert reply.finish == "tool_calls"


def test_a_stream_that_ends_in_an_error_holds_no_reply():
    assert CHAT.read_stream(f'data: {chunk(content="Hi")}\n\ndata: {{"error": {{"message": "gone"}}}}\n\n') is None
