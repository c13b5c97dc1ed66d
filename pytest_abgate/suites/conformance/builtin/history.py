"""Cases for history as real clients send it. The prompts that it becomes are what they test."""

from pytest_abgate.records import Call
from pytest_abgate.scripted.family import Family, as_json
from pytest_abgate.suites.conformance.builtin.parts import CALL, call_and_results, with_a_call
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.wire import chat_requests as chat
from pytest_abgate.wire.json_text import Json


def _parts(*texts: str) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts]


def _chain(length: int) -> list[Json]:
    messages = []
    for number in range(length):
        call = Call(name=CALL.name, arguments=as_json({"order_id": f"W-{number}"}), id=f"call{number:05}")
        messages += [
            chat.message("assistant", None, [call], f"Step {number}."),
            chat.tool_result(call, f"Result {number}."),
        ]
    return messages


def cases(family: Family) -> list[Case]:
    asking, result = call_and_results()
    question, answer = chat.message("assistant", "Which fruit?"), chat.message("user", "The pear.")
    rules = [chat.message("system", "Be brief."), chat.message("system", "Be kind.")]
    no_arguments = Call(name=CALL.name, arguments="{}", id=result["tool_call_id"])
    histories = {
        "user-as-parts": [question, answer | {"content": _parts("The pear.", "The ripe one.")}],
        "user-as-one-part": [question, answer | {"content": _parts("The pear.")}],
        "assistant-as-parts": [question | {"content": _parts("Which fruit?")}, answer],
        "result-as-parts": [asking, result | {"content": _parts("It was sent.")}],
        "call-with-empty-content": [asking | {"content": ""}, result],
        "call-without-content": [{key: each for key, each in asking.items() if key != "content"}, result],
        "call-with-text": [asking | {"content": "Let me look."}, result],
        "call-without-arguments": [chat.message("assistant", None, [no_arguments]), result],
        "empty-call-list": [question | {"tool_calls": []}, answer],
        "null-call-list": [question | {"tool_calls": None, "refusal": None}, answer],
        "empty-assistant": [question | {"content": ""}, answer],
        "two-users": [answer],
        "user-after-result": [asking, result, answer],
        "result-with-markup": [asking, result | {"content": '<b>1 < 2</b> & "é" \\ {{ x }}'}],
        "late-system": [question, rules[1], answer],
        "long-chain": _chain(20),
    }
    openings = {
        "no-system": [],
        "two-systems": rules,
        "system-as-parts": [rules[0] | {"content": _parts("Be brief.", "Be kind.")}],
        "developer": [chat.message("developer", "Be brief.")],
        "system-and-developer": [rules[0], chat.message("developer", "Be kind.")],
    }
    return [
        *(with_a_call(name, history=messages, chunks=()) for name, messages in histories.items()),
        *(with_a_call(name, opening=messages, chunks=()) for name, messages in openings.items()),
    ]
