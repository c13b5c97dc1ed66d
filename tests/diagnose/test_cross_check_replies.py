"""Which frontend, if either, is at fault when two of them read one output differently."""

import pytest

from pytest_abgate.diagnose.cross_check.turn import Reading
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
    "some of the content was dropped": (TALKING, TALKED, reply("Good day", "Greet.")),
    "some of the reasoning was dropped": (TALKING, TALKED, reply("Good day, Ann.")),
    "the content was changed": (TALKING, TALKED, reply("Good day, Bob.", "Greet.")),
    "the spacing of the content was changed": (TALKING, TALKED, reply("Goodday,Ann.", "Greet.")),
    "a turn was answered with an error": (TALKING, TALKED, "HTTP 500"),
}


@pytest.mark.parametrize("kind", PROVEN)
def test_the_arm_that_loses_or_alters_what_the_model_wrote_is_at_fault_whichever_it_is(kind):
    written, right, wrong = PROVEN[kind]

    for arm, replies in (("candidate", (right, wrong)), ("baseline", (wrong, right))):
        found = turn(written).differences(readings(*replies), {})
        assert [(each.arm, each.fault.kind) for each in found] == [(arm, kind)]


@pytest.mark.parametrize("kind", [kind for kind in PROVEN if "error" not in kind])
def test_equal_readings_never_differ_however_wrong_they_are(kind):
    written, _, wrong = PROVEN[kind]

    assert turn(written).differences(readings(wrong, wrong), readings(wrong, wrong)) == []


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
def test_where_neither_reading_is_plainly_wrong_there_is_only_a_finding(case):
    written, first, second = UNPROVEN[case]

    for replies in ((first, second), (second, first)):
        found = turn(written).differences(readings(*replies), {})
        assert [(each.arm, each.fault.name) for each in found] == [(None, "reply_differs")]


def test_output_that_the_limit_cut_proves_nothing():
    cut = turn(CALL[:40], finish="length")
    found = cut.differences(readings(reply(CALL[:40], finish="length"), reply(finish="length")), {})

    assert [(each.arm, each.fault.name) for each in found] == [(None, "truncated")]


def test_text_after_a_stop_string_is_not_expected_back():
    stopped = turn("Yes. STOP No.", stop=["STOP"])

    assert named(stopped.differences(readings(reply("Yes."), reply("Yes. STOP No.")), {})) == [
        ("candidate", "altered_value", "the content was changed")
    ]


def test_the_order_of_keys_and_the_form_of_call_ids_do_not_count():
    other = reply(reasoning="Look.", calls=['{"note":" as is ","order_id":"007"}'])
    other = other.model_copy(update={"calls": (other.calls[0].model_copy(update={"id": "chatcmpl-tool-9"}),)})

    assert turn(CALLING).differences(readings(CALLED, other), {}) == []


def test_a_defect_that_only_a_stream_has_is_a_kind_of_its_own():
    lost = reply(reasoning="Look.")

    assert named(turn(CALLING).differences(readings(CALLED, CALLED), readings(CALLED, lost))) == [
        ("candidate", "lost_call", "a call was dropped, when streamed")
    ]
    assert named(turn(CALLING).differences(readings(CALLED, lost), readings(CALLED, lost))) == [
        ("candidate", "lost_call", "a call was dropped")
    ]


def test_a_stream_against_a_recorded_whole_reply_gives_only_a_finding():
    streamed = {"candidate": Reading(reply(reasoning="Look."), tokens())}

    assert named(turn(CALLING).differences(readings(CALLED, CALLED), streamed)) == [
        (None, "lost_call", "a call was dropped, when streamed")
    ]


def test_an_output_that_an_engine_s_own_grammar_refuses_is_not_that_arm_s_defect():
    engines = tokens(settings={"grammar": {"regex": "a"}}), tokens()
    found = turn(TALKING).differences(readings("HTTP 500", TALKED, engines), {})

    assert [(each.arm, each.fault.name) for each in found] == [(None, "settings_differ"), (None, "http_error")]
