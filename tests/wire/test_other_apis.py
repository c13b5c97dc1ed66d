"""The wires of Responses and Messages: how they read streams, and the order that they demand of events."""

import json

import pytest
from hypothesis import strategies as st

from pytest_abgate.wire import WIRES
from pytest_abgate.wire.protocol import InexpressibleError
from tests.support.seeded import given

CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": ""}
WHOLE_CALL = CALL | {"arguments": '{"a": 1}'}
STREAMS = {
    "responses": [
        {"type": "response.created", "response": {"output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": CALL},
        {"type": "response.function_call_arguments.delta", "output_index": 0, "delta": '{"a": 1}'},
        {"type": "response.output_item.done", "output_index": 0, "item": WHOLE_CALL},
        {"type": "response.completed", "response": {"status": "completed", "output": [WHOLE_CALL]}},
    ],
    "messages": [
        {"type": "message_start", "message": {"role": "assistant", "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "id": "c", "name": "f"}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": '{"a": 1}'}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    ],
}
WORDS = st.sampled_from(sorted({word for events in STREAMS.values() for word in json.dumps(events).split('"')[1::2]}))
ANYTHING = st.recursive(
    st.none() | st.integers(0, 1) | WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner), max_leaves=8
)


def stream(events):
    return "".join(f"data: {json.dumps(event | {'sequence_number': n})}\n\n" for n, event in enumerate(events))


def kinds(api, events):
    return [each.kind for each in WIRES[api].breaches('{"stream": true}', stream(events), thorough=True)]


@pytest.mark.parametrize("api", STREAMS)
def test_a_sound_stream_gives_its_call_and_no_breach(api):
    reply = WIRES[api].read_stream(stream(STREAMS[api]))

    assert (reply.finish, [(call.name, call.arguments) for call in reply.calls]) == ("tool_calls", [("f", '{"a": 1}')])
    assert kinds(api, STREAMS[api]) == []


@pytest.mark.parametrize("api", STREAMS)
@pytest.mark.parametrize(
    ("dropped", "kind"),
    [(0, "the stream does not start"), (1, "an event comes before its"), (3, "a part has no"), (-1, "does not end")],
)
def test_a_missing_event_is_a_breach(api, dropped, kind):
    events = list(STREAMS[api])
    del events[dropped]

    assert kind in kinds(api, events)[0]


@pytest.mark.parametrize("api", STREAMS)
def test_a_delta_after_its_part_has_closed_is_a_breach(api):
    first, opening, delta, closing, *rest = STREAMS[api]

    assert "an event comes after its" in kinds(api, [first, opening, closing, delta, *rest])[0]


@pytest.mark.parametrize("api", STREAMS)
@given(place=st.integers(0, 4), change=st.dictionaries(WORDS, ANYTHING, max_size=3))
def test_no_reader_raises_whatever_a_server_sends(api, place, change):
    events, wire = list(STREAMS[api]), WIRES[api]
    events[place] = events[place] | change
    document = wire.document(stream(events), streamed=True)

    assert len(wire.replies_in(document)) <= 1
    assert all(kinds(api, events))
    assert wire.layout_of(document) is not None
    assert wire.read_request(json.dumps(change)).choices == 1


@pytest.mark.parametrize(("api", "fields"), [("responses", {"stop": "x"}), ("messages", {"n": 2})])
def test_a_field_without_an_equivalent_is_never_dropped_in_silence(api, fields):
    with pytest.raises(InexpressibleError):
        WIRES[api].from_chat({"messages": [{"role": "user", "content": "Hi"}], **fields})
