"""The contract of Chat Completions: a sound stream passes, and each way of breaking it is named."""

import json

import pytest

from pytest_abgate.wire.chat import CHAT

REQUEST = json.dumps({"stream": True})


def stream(*, role="assistant", call=(), arguments="{}", early_finish=None, ids=("a", "a"), done=True):
    opening = {"index": 0, "id": "c", "type": "function", "function": {"name": "f"}} | dict(call)
    rest = {"index": opening["index"], "function": {"arguments": arguments}}
    choices = [
        {"index": 0, "delta": {"role": role, "tool_calls": [opening]}, "finish_reason": early_finish},
        {"index": 0, "delta": {"tool_calls": [rest]}, "finish_reason": "tool_calls"},
    ]
    frame = {"object": "chat.completion.chunk", "created": 1, "model": "m"}
    events = [json.dumps(frame | {"id": name, "choices": [choice]}) for name, choice in zip(ids, choices, strict=True)]
    if done:
        events.append("[DONE]")
    return "".join(f"data: {event}\n\n" for event in events)


def kinds(response, *, thorough):
    return [breach.kind for breach in CHAT.breaches(REQUEST, response, thorough=thorough)]


def test_a_sound_stream_has_no_breach():
    assert kinds(stream(), thorough=True) == []


@pytest.mark.parametrize(
    ("change", "kind", "harms_a_client"),
    [
        ({"arguments": {}}, "a call's arguments are streamed as something other than text", True),
        ({"role": None}, "the reply does not have the role assistant", True),
        ({"call": {"type": None}}, "a call does not have the type function", True),
        ({"call": {"index": 1}}, "the indices of the calls do not count up from 0", True),
        ({"early_finish": "tool_calls"}, "a finish reason comes before the end of the stream", True),
        ({"ids": ("a", "b")}, "the chunks have different ids", False),
        ({"done": False}, "the stream does not end with [DONE]", False),
        ({"ids": (7, 7)}, "id is not as the spec has it", False),
    ],
)
def test_each_breach_is_named_and_a_live_run_gets_those_that_harm_a_client(change, kind, harms_a_client):
    assert kinds(stream(**change), thorough=True) == [kind]
    assert bool(kinds(stream(**change), thorough=False)) == harms_a_client


def test_an_error_event_is_quoted_and_is_no_reply():
    broken = stream(done=False) + 'data: {"error": {"message": "h2 protocol error"}}\n\n'

    assert CHAT.read_stream(broken) is None
    assert "h2 protocol error" in CHAT.stream_error(broken)
