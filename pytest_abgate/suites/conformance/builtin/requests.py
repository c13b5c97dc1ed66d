"""Cases for each choice of tool, and for the usual histories."""

from pytest_abgate.scripted.family import Family
from pytest_abgate.suites.conformance.builtin.parts import call_and_results, with_a_call
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.wire import chat_requests as chat


def cases(family: Family) -> list[Case]:
    talk = (chat.message("assistant", "Which?", reasoning="Unclear."), chat.message("user", "W-1"))
    return [
        with_a_call("choice-auto", request=chat.tool_choice("auto")),
        with_a_call("choice-none", request=chat.tool_choice("none"), calls=(), text="I will not call."),
        with_a_call("choice-none-defied", request=chat.tool_choice("none"), open=True),
        # A grammar may rule out reasoning, so none is expected.
        with_a_call("choice-required", request=chat.tool_choice("required"), reasoning=""),
        with_a_call("choice-named", request=chat.named_choice("get_order"), reasoning=""),
        with_a_call("no-tools", tools=(), calls=(), text="Hello."),
        with_a_call("history-call", history=call_and_results()),
        with_a_call("history-parallel", history=call_and_results(count=2)),
        with_a_call("history-empty-result", history=call_and_results(result="")),
        with_a_call("history-reasoning", history=call_and_results(reasoning=True)),
        with_a_call("history-earlier-turn", history=talk),
    ]
