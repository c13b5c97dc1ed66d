"""The cases in which a wire check has to take care."""

import json

import pytest
from hypothesis import strategies as st

from pytest_abgate.judge.contrast import contrast
from pytest_abgate.judge.turns import read_turn
from pytest_abgate.records import Call, Exchange, Reply, Turn
from pytest_abgate.suites.protocol import Task
from pytest_abgate.suites.sample import capped
from tests.support.seeded import given

SCHEMA = {
    "type": "object",
    "$defs": {"Item": {"type": "object", "properties": {"id": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}},
    "properties": {"item": {"$ref": "#/$defs/Item"}, "far": {"$ref": "http://127.0.0.1:1/never-fetched"}},
}
CALL_MARKUP = {
    "qwen": "<tool_call>\n<function=f>\n</function>\n</tool_call>",
    "deepseek": '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="f">\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>',
    "minimax": '<minimax:tool_call>\n<invoke name="f">\n</invoke>\n</minimax:tool_call>',
    "kimi": "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{}<|tool_call_end|>",
    "glm": "<tool_call>f<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>",
    "harmony": "commentary to=functions.f json{}",
    "json": '{"name": "f", "arguments": {}}',
}


def call(arguments, name="f", id="1"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def faults(finish=None, said="Hi", request=(), **message):
    tools = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]
    body = {"messages": [{"role": "user", "content": said}], "tools": tools, **dict(request)}
    message = {"role": "assistant", **message}
    choice = {"message": message, "finish_reason": finish or ("tool_calls" if message.get("tool_calls") else "stop")}
    exchange = Exchange(party="agent", request=json.dumps(body), status=200, response=json.dumps({"choices": [choice]}))
    return [fault.name for fault in read_turn(exchange).faults]


@pytest.mark.parametrize("markup", CALL_MARKUP.values(), ids=CALL_MARKUP)
def test_each_familys_call_is_found_where_it_does_not_belong(markup):
    assert faults(content=markup) == ["markup_in_content"]
    assert faults(reasoning=markup) == ["call_in_reasoning"]
    assert faults(content=markup, said=f"Repeat this: {markup}") == []
    assert faults(reasoning_content=markup, content="I drafted a call, and thought better of it.") == []


NAMED = {"tool_choice": {"type": "function", "function": {"name": "f"}}}


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"content": '{"name": "Ann", "arguments": {}}'}, []),
        ({"content": "analysisHm.assistantfinalHello"}, ["reasoning_in_content"]),
        ({"content": "Hello<|im_end|>"}, ["markup_in_content"]),
        ({"content": " \n"}, ["empty_reply"]),
        ({"finish": "length", "reasoning": "Hm"}, ["truncated"]),
        ({"finish": "length", "tool_calls": [call('{"item"')]}, ["truncated"]),
        ({"finish": "tool_calls"}, ["finish_mismatch"]),
        ({"tool_calls": [call({"item": {}})]}, ["bad_arguments"]),
        ({"tool_calls": [call('"{}"')]}, ["bad_arguments"]),
        ({"tool_calls": [call("{}{}")]}, ["bad_arguments"]),
        ({"tool_calls": [call('{"item": {"id": "0042"}}')]}, []),
        ({"tool_calls": [call('{"item": {"id": 42}}')]}, ["schema_mismatch"]),
        ({"tool_calls": [call('{"far": 1}')]}, []),
        ({"tool_calls": [call('{"item": {"id": "1</parameter>"}}')]}, ["altered_value"]),
        ({"tool_calls": [call("{}", name="")]}, ["unknown_tool"]),
        ({"tool_calls": [call("{}", id=None)]}, ["bad_call_id"]),
        ({"tool_calls": [call("{}"), call("{}")]}, ["bad_call_id"]),
        ({"tool_calls": [call("{}")], "finish": "stop", "request": NAMED}, []),
        ({"content": "No.", "request": NAMED}, ["ignored_control"]),
        ({"tool_calls": [call("{}")], "request": {"tool_choice": "none"}}, ["ignored_control"]),
    ],
)
def test_a_reply_shows_exactly_these_faults(reply, expected):
    assert faults(**reply) == expected


def with_value(value, tokens=20):
    return Turn(reply=Reply(calls=(Call(name="f", arguments=json.dumps({"a": [value]})),), completion_tokens=tokens))


@pytest.mark.parametrize(
    ("original", "mangled"),
    [
        ("12345", 12345),
        ("0042", 42),
        ("true", True),
        ("null", None),
        ('"hi"', "hi"),
        (" a\n", "a"),
        ("a &amp; b", "a & b"),
    ],
)
def test_a_mangled_value_is_booked_to_the_arm_that_mangled_it(original, mangled):
    assert [fault.name for fault in contrast(with_value(mangled), with_value(original))] == ["altered_value"]
    assert contrast(with_value(original), with_value(mangled)) == ()
    # Two samples of a model can differ in just these ways.
    assert contrast(with_value(mangled, tokens=19), with_value(original)) == ()


@pytest.mark.parametrize(("first", "second"), [("a", "b"), (1, 1.0), ("1", 2), ("a", None)])
def test_another_choice_is_no_fault(first, second):
    assert contrast(with_value(first), with_value(second)) == contrast(with_value(second), with_value(first)) == ()


@pytest.mark.parametrize("padded", ["\nW-1\n", '"W-1"', " W-1\t"])
def test_a_value_that_is_as_the_user_gave_it_is_the_intact_one(padded):
    said = "My order is W-1."

    assert [fault.name for fault in contrast(with_value(padded), with_value("W-1"), said)] == ["altered_value"]
    assert contrast(with_value("W-1"), with_value(padded), said) == ()


def test_missing_calls_or_arguments_are_faults_only_where_the_model_wrote_the_same():
    def turn(*arguments, reasoning="Hm."):
        calls = tuple(Call(name="f", arguments=each) for each in arguments)
        return Turn(reply=Reply(content="On it.", reasoning=reasoning, calls=calls, completion_tokens=31))

    assert [fault.name for fault in contrast(turn("{}"), turn('{"a": 1}'))] == ["altered_value"]
    assert [fault.name for fault in contrast(turn(), turn("{}"))] == ["lost_call"]
    assert contrast(turn(reasoning="I had better ask."), turn("{}")) == ()


def test_an_unmarked_leak_shows_beside_the_other_arm():
    thought = "The user wants to cancel an order."

    (fault,) = contrast(
        Turn(reply=Reply(content=f"{thought} Done.")), Turn(reply=Reply(content="Done.", reasoning=thought))
    )
    assert fault.name == "reasoning_in_content"


names = st.sampled_from(["content", "tool_calls", "function", "name", "arguments", "id", "reasoning", "text"])
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(), max_size=5) | st.just("\ud83d"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner, max_size=4),
)


@given(anything, anything, anything)
def test_whatever_a_server_sends_can_be_read_and_stored(message, finish, usage):
    response = json.dumps({"choices": [{"message": message, "finish_reason": finish}], "usage": usage})
    turn = read_turn(Exchange(party="agent", request="{}", status=200, response=response))

    assert type(turn).model_validate_json(turn.model_dump_json()) == turn


def test_a_spread_sample_covers_every_family_in_proportion():
    tasks = [
        Task("d", f"{family}{n}", family)
        for family, size in (("a", 36), ("b", 29), ("c", 49), ("d", 1))
        for n in range(size)
    ]
    families = "".join(task.family for task in capped(tasks, 30, "spread"))

    assert [families.count(family) for family in "abcd"] == [9, 7, 13, 1]
    assert {task.family for task in capped(tasks, 30, "first")} == {"a"}
    assert capped(tasks, 30, "auto") == capped(tasks, 30, "spread")
    assert capped(tasks[:36], 30, "auto") == tasks[:30]


@pytest.mark.parametrize("markup", CALL_MARKUP.values(), ids=CALL_MARKUP)
def test_a_call_that_the_token_limit_cut_is_only_truncated(markup):
    assert faults("length", content=markup[: len(markup) * 3 // 5]) == ["truncated"]
    assert faults("length", content=f"{markup} And then") == ["markup_in_content", "truncated"]


@pytest.mark.parametrize("last", [call('{"item": 1}'), call('{"item'), call("{}", name="fin")])
def test_what_a_frontend_made_of_a_cut_call_is_not_held_against_its_parser(last):
    assert faults("length", tool_calls=[last]) == ["truncated"]
    assert faults("length", tool_calls=[last, call("{}", id="2")]) != ["truncated"]


@pytest.mark.parametrize(
    "message",
    [
        "request (9000 tokens) exceeds the available context size (4096 tokens), try increasing it",
        "Input length (20000 tokens) exceeds the maximum allowed length (16378 tokens).",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "context_length_exceeded",
        "litellm.ContextWindowExceededError",
    ],
)
def test_each_server_s_words_for_an_overflow_are_no_fault(message):
    turn = read_turn(Exchange(party="agent", request="{}", status=400, response=message, error="HTTP 400"))

    assert (turn.faults, turn.error) == ((), "context overflow: HTTP 400")
