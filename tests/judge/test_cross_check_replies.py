"""Which frontend, if either, is at fault when two of them read one output differently."""

import pytest

from pytest_abgate.judge.triggers import STREAMED
from tests.support.turns import END, named, readings, reply, tokens, turn

ORDER = {"order_id": "007", "note": " as is "}
CALL = '<tool_call>\n{"name": "get_order", "arguments": {"order_id": "007", "note": " as is "}}\n</tool_call>'
XML = "<tool_call>\n<function=get_order>\n<parameter=order_id>\n7\n</parameter>\n</function>\n</tool_call>"
CALLING, TALKING = f"<think>Look.</think>{CALL}", "<think>Greet.</think>Good day, Ann."
CALLED, TALKED = reply(reasoning="Look.", calls=[ORDER]), reply("Good day, Ann.", "Greet.")


def called(**changes):
    return reply(reasoning="Look.", calls=[ORDER | changes])


PROVEN = {
    "a call was dropped": (CALLING, CALLED, reply(reasoning="Look.")),
    "a call was filed as reasoning": (f"<think>Look.{CALL}", CALLED, reply(reasoning=f"Look.{CALL}")),
    "a call was left in the content": (CALLING, CALLED, reply(CALL, "Look.")),
    "a call was added": (CALLING, CALLED, reply(reasoning="Look.", calls=[ORDER, ORDER])),
    "text became a number": (XML, reply(calls=[{"order_id": "7"}]), reply(calls=[{"order_id": 7}])),
    "text was trimmed": (CALLING, CALLED, called(note="as is")),
    "an argument was dropped": (CALLING, CALLED, reply(reasoning="Look.", calls=[{"order_id": "007"}])),
    "an argument was added": (CALLING, CALLED, called(limit=1)),
    "the arguments are not a JSON object": (CALLING, CALLED, reply(reasoning="Look.", calls=['{"order_id' * 2])),
    "the finish reason is wrong": (CALLING, CALLED, reply(reasoning="Look.", calls=[ORDER], finish="stop")),
    "reasoning was left in the content": (TALKING, TALKED, reply("Greet.</think>Good day, Ann.")),
    "the answer was filed as reasoning": (TALKING, TALKED, reply(reasoning="Greet.Good day, Ann.")),
    "an end token was left in the content": (TALKING + END, TALKED, reply(f"Good day, Ann.{END}", "Greet.")),
    "the end of the content was dropped": (TALKING, TALKED, reply("Good day", "Greet.")),
    "the reasoning was dropped": (TALKING, TALKED, reply("Good day, Ann.")),
    "the content was changed": (TALKING, TALKED, reply("Good day, Bob.", "Greet.")),
    "the spacing of the content was changed": (TALKING, TALKED, reply("Goodday,Ann.", "Greet.")),
    "a valid request got the status 500 (an error in line …)": (TALKING, TALKED, "an error in line 7"),
}


@pytest.mark.parametrize("kind", PROVEN)
def test_the_arm_that_loses_or_alters_what_the_model_wrote_is_at_fault_whichever_it_is(kind):
    written, right, wrong = PROVEN[kind]

    for arm, replies in (("candidate", (right, wrong)), ("baseline", (wrong, right))):
        found = turn(written).findings(readings(*replies), {})
        assert [(each.arm, each.fault.kind) for each in found] == [(arm, kind)]


@pytest.mark.parametrize("kind", [kind for kind in PROVEN if "error" not in kind])
def test_equal_readings_never_differ_however_wrong_they_are(kind):
    written, _, wrong = PROVEN[kind]

    assert turn(written).findings(readings(wrong, wrong), readings(wrong, wrong, streamed=True)) == []


BROKEN = CALL.replace("}}", "")
UNPROVEN = {
    "the model broke its JSON": (BROKEN, reply(calls=[ORDER]), reply(BROKEN)),
    "the model drafted a call while reasoning": (
        f"<think>{CALL}</think>Done.",
        reply("Done.", calls=[ORDER]),
        reply("Done.", CALL),
    ),
    "the model never closed its reasoning": ("<think>Hello.", reply("Hello."), reply(reasoning="Hello.")),
    "the model closed its reasoning twice": (
        "<think>a</think>b</think>c",
        reply("c", "a</think>b"),
        reply("b</think>c", "a"),
    ),
    "one parser mends a value to fit the schema": (
        CALL.replace('"007"', "7"),
        reply(calls=[ORDER | {"order_id": 7}]),
        reply(calls=[ORDER | {"order_id": "7"}]),
    ),
}


@pytest.mark.parametrize("case", UNPROVEN)
def test_where_neither_reading_is_plainly_wrong_it_is_a_change(case):
    written, first, second = UNPROVEN[case]

    for replies in ((first, second), (second, first)):
        found = turn(written).findings(readings(*replies), {})
        assert {each.arm for each in found} == {None}


def test_output_that_the_limit_cut_proves_nothing():
    cut = turn(CALL[:40], finish="length")
    found = cut.findings(readings(reply(CALL[:40], finish="length"), reply(finish="length")), {})

    assert [(each.arm, each.fault.trigger) for each in found] == [(None, ("the token limit cut the output",))]


def test_text_after_a_stop_string_is_not_expected_back():
    stopped = turn("Yes. STOP No.", stop=["STOP"])

    assert named(stopped.findings(readings(reply("Yes."), reply("Yes. STOP No.")), {})) == [
        ("candidate", "ignored_control", "a stop string is in the reply")
    ]


def test_the_order_of_keys_and_the_form_of_call_ids_do_not_count():
    other = reply(reasoning="Look.", calls=['{"note":" as is ","order_id":"007"}'])
    other = other.model_copy(update={"calls": (other.calls[0].model_copy(update={"id": "chatcmpl-tool-9"}),)})

    assert turn(CALLING).findings(readings(CALLED, other), {}) == []


@pytest.mark.parametrize(
    ("whole", "baseline_s_stream", "trigger"),
    [(CALLED, CALLED, (STREAMED,)), (CALLED, None, (STREAMED,)), (reply(reasoning="Look."), CALLED, ())],
)
def test_a_stream_is_judged_with_or_without_the_baseline_s(whole, baseline_s_stream, trigger):
    streams = readings(baseline_s_stream, reply(reasoning="Look."), streamed=True)
    found = turn(CALLING).findings(readings(CALLED, whole), streams)

    assert [(each.arm, each.fault.name, each.fault.trigger) for each in found] == [("candidate", "lost_call", trigger)]


@pytest.mark.parametrize("value", ["\nx\n", " x", "x\n"])
def test_space_that_the_model_wrote_is_the_value_s_own(value):
    written = XML.replace("\n7\n", f"\n{value}\n")
    whole, trimmed = (reply(calls=[{"order_id": each}]) for each in (value, "x"))

    assert named(turn(written).findings(readings(whole, trimmed), {})) == [
        ("candidate", "altered_value", "text was trimmed")
    ]
    assert [each.arm for each in turn(written).findings(readings(trimmed, whole), {})] == ["baseline"]


@pytest.mark.parametrize(
    "almost_right",
    [reply(calls=[ORDER]), reply("Look.", calls=[ORDER]), reply(reasoning="Look.", calls=[{"order_id": "007"}])],
)
def test_a_candidate_gets_no_credit_unless_its_whole_reply_is_right(almost_right):
    found = turn(CALLING).findings(readings(reply(reasoning="Look."), almost_right), {})

    assert found
    assert "baseline" not in {each.arm for each in found}


def test_an_output_that_an_engine_s_own_grammar_refuses_is_not_that_arm_s_defect():
    engines = tokens(settings={"grammar": {"regex": "a"}}), tokens()
    found = turn(TALKING).findings(readings("HTTP 500", TALKED, engines), {})

    assert [(each.arm, each.fault.name) for each in found] == [(None, "settings_differ"), (None, "http_error")]
