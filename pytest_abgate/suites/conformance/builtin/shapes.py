"""Cases for the arrangements of reasoning, text and calls in one output."""

from pytest_abgate.scripted.family import Family
from pytest_abgate.suites.conformance.builtin.parts import CALL, SECOND, with_a_call
from pytest_abgate.suites.conformance.case import Case, CaseCall


def cases(family: Family) -> list[Case]:
    return [
        with_a_call("one-call"),
        with_a_call("no-call", calls=(), text="No tool is needed: 1 < 2."),
        with_a_call("no-reasoning", reasoning=""),
        with_a_call("parallel", calls=(CALL, SECOND)),
        with_a_call("parallel-twins", calls=(CALL, CALL, CALL)),
        with_a_call("text-before", text="Let me look."),
        with_a_call("text-around", text="Let me look.", after="\nThat should do.", open=True),
        with_a_call("unclosed-think", closes_think=False),
        with_a_call("unknown-tool", calls=(CaseCall(name="drop_table", arguments={"table": "orders"}),)),
        with_a_call("cut-in-reasoning", cut="reasoning"),
        with_a_call("cut-in-call", cut="call"),
    ]
