"""Cases for the thinking switch, and for replies that have only one part."""

from pytest_abgate.scripted.family import Family
from pytest_abgate.suites.conformance.builtin.parts import call_and_results, with_a_call, with_a_text
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.wire import chat_requests as chat


def cases(family: Family) -> list[Case]:
    on, off = chat.thinking(is_on=True), chat.thinking(is_on=False)
    return [
        with_a_text("switched-off-text", request=off),
        with_a_call("switched-off-call", request=off),
        with_a_call(
            "switched-off-after-a-call", calls=(), text="It was sent.", request=off, history=call_and_results()
        ),
        with_a_text("switched-on-text", request=on),
        with_a_call("switched-on-call", request=on),
        with_a_text("only-text", reasoning="\n"),
        # A parser may rely on the think block where thinking is on.
        with_a_text("slip-no-think-block", reasoning="", open=True, chunks=(5,)),
        with_a_text("only-reasoning", ""),
        with_a_text("only-the-end-token", "", reasoning=""),
        with_a_text("paragraphs", "One.\n\n  Two.\n\tThree.", reasoning="First.\n\n  Second."),
        with_a_text("non-ascii-text", "Vier Äpfel, 四つ 🙂", reasoning="Zählen… 数える"),
    ]
