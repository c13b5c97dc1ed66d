"""How the cross-check compares what two engines were given for one request."""

import dataclasses
import datetime
from array import array

import pytest

from pytest_abgate.judge.recorded_turn import Decoder
from tests.support.turns import DECODER, END, named, readings, reply, tokens, turn


def differences(first, second, said="Hi"):
    return turn("Yes.", said=said).findings(readings(reply("Yes."), reply("Yes."), (first, second)), {})


def kinds(first, second, said="Hi"):
    return [each.fault.kind for each in differences(tokens(first), tokens(second), said)]


def test_a_changed_prompt_is_a_change_and_is_quoted_with_what_surrounds_it():
    start = "<user>Find my order<assistant></think>"
    (found,) = differences(tokens(f"{start}<tool_call>"), tokens(f"{start}None<tool_call>"), "Find my order")

    assert named([found]) == [(None, "prompt_changed", '"None" is added after "</think>"')]
    assert "order<assistant></think>None<tool_call>" in found.fault.detail


def test_a_kind_holds_none_of_the_request_s_own_text():
    def kinds_for(said):
        return kinds(f"<user>{said}<assistant>", f"<user>{said}<user>{said}<assistant>", said)

    assert kinds_for("Where is my parcel?") == kinds_for("Cancel flight HAT001.")
    assert "parcel" not in str(kinds_for("Where is my parcel?"))


def test_lost_text_of_the_request_is_a_defect_whose_kind_says_how_much():
    said = "Please cancel the order that I made on Monday, since it would come too late for the party"
    whole = tokens(f"<user>{said}<assistant>")
    (little,), (much,) = (differences(whole, tokens(f"<user>{said[:end]}<assistant>"), said) for end in (-6, 13))

    assert (little.arm, much.arm) == ("candidate", "candidate")
    assert little.fault.kind != much.fault.kind
    assert [each.arm for each in differences(tokens(f"<user>{said[:13]}<assistant>"), whole, said)] == [None]


def test_a_change_says_which_prompt_is_the_template_s_own():
    check = dataclasses.replace(turn(), decoder=dataclasses.replace(DECODER, render=lambda request: "<s><user>Hi"))
    engines = tokens("<user>Hi"), tokens("<s><user>Hi")
    (found,) = check.findings(readings(reply("Yes."), reply("Yes."), engines), {})

    assert (found.arm, "the candidate's prompt is the chat template's own" in found.fault.detail) == (None, True)


def test_each_difference_of_one_prompt_has_its_own_kind_so_that_accepting_one_hides_no_other():
    plain = "<system>Help.<user>Hi<assistant></think><end>"
    first, second = plain.replace("<system>", "<s><system>"), plain.replace("</think>", "</think>None")
    both = first.replace("</think>", "</think>None")

    assert kinds(plain, both) == [*kinds(plain, first), *kinds(plain, second)]
    assert len(set(kinds(plain, both))) == 2


def test_a_part_that_stands_elsewhere_is_one_difference_and_hides_no_other():
    rules = "\n".join(f"Keep rule {number} of the shop." for number in range(30))
    tools = "# Tools\n" + "\n".join(f"type tool_{number} = () => any;" for number in range(20))
    plain, moved = f"<system>{rules}\n\n{tools}<user>Hi", f"<system>{tools}\n\n{rules}<user>Hi"
    move = 'the part that starts with "# Tools" is moved'

    assert kinds(plain, moved, rules) == [move]
    assert kinds(plain, moved.replace("any;", "unknown;", 1).replace("<user>", "<user>None "), rules) == [
        move,
        '"None " is added after "<user>"',
        '"any" became "unknown" after " "',
    ]


@pytest.mark.parametrize(
    "rules", ["Help.", "You are a helpful assistant.", "# Policy\n\nNever refund twice.\n- Ask first."]
)
def test_a_moved_system_prompt_is_one_difference_wherever_it_goes(rules):
    def prompt(*messages):
        return "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in messages)

    system, user, answer = ("system", rules), ("user", "Hi"), ("assistant", "Good day.")
    elsewhere = [(user, system, answer), (user, answer, system), (("user", f"{rules}\n\nHi"), answer)]

    assert [len(kinds(prompt(system, user, answer), prompt(*each), rules)) for each in elsewhere] == [1, 1, 1]


@pytest.mark.parametrize(
    ("changed", "kind"),
    [
        ('{"type": "function", "size": 1}', 'the JSON key "strict" is missing'),
        ('{"strict": true, "type": "function", "size": 1}', "the keys of a JSON object come in another order"),
        ('{"type":"function","strict":true,"size":1}', "JSON is written without a space after each colon"),
    ],
)
def test_json_in_a_prompt_is_compared_by_its_keys(changed, kind):
    assert kinds('<tools>{"type": "function", "strict": true, "size": 1}</tools>', f"<tools>{changed}</tools>") == [
        kind
    ]


def test_only_the_day_of_the_rendering_does_not_count():
    def on(day, text):
        return tokens(f"Today is {text}.<user>Hi", day=datetime.date(2026, 3, day))

    assert differences(on(1, "01 Mar 2026"), on(20, "20 Mar 2026")) == []
    assert [each.fault.name for each in differences(on(1, "01 Mar 2026"), on(20, "26 Jul 2024"))] != []


def test_the_same_text_in_other_ids_is_a_changed_prompt():
    pieces = ["a", "b", "ab"]
    check = dataclasses.replace(turn(), decoder=Decoder(lambda ids: "".join(pieces[each % 3] for each in ids)))
    engines = [dataclasses.replace(tokens(), prompt=array("I", ids)) for ids in ([2], [0, 1])]

    assert named(check.findings(readings(reply("Yes."), reply("Yes."), engines), {})) == [
        (None, "prompt_changed", "the same text has other token ids")
    ]


@pytest.mark.parametrize(
    ("baseline", "candidate", "differing"),
    [
        ({"temperature": 0}, {"temperature": 0, "top_p": 0.9, "top_k": 20, "seed": 1}, []),
        ({}, {"top_p": 0.9}, ["top_p"]),
        ({"temperature": 0}, {"temperature": 0, "repetition_penalty": 1.1}, ["repetition_penalty"]),
        ({}, {"stop_token_ids": [ord(END)]}, []),
        ({}, {"stop_token_ids": [ord(END), 7]}, ["stop_token_ids"]),
        ({"grammar": {"regex": "a"}}, {}, ["grammar"]),
        (None, {"top_p": 0.9}, ["top_p"]),
    ],
)
def test_settings_that_can_change_an_output_are_changes(baseline, candidate, differing):
    found = differences(tokens(settings=baseline), tokens(settings=candidate))

    assert [(each.arm, each.fault.field) for each in found] == [(None, name) for name in differing]
