"""Short outputs, whose streams are cut at every single place."""

from typing import Any

from pytest_abgate.scripted.family import Family
from pytest_abgate.suites.conformance.builtin.parts import STRING
from pytest_abgate.suites.conformance.case import Case, CaseCall, Tool

_TOOL = Tool(name="go", parameters={"type": "object", "properties": {"to": STRING, "n": {"type": "integer"}}})
_GO = CaseCall(name="go", arguments={"to": "é", "n": 12})


def cases(family: Family) -> list[Case]:
    outputs: dict[str, dict[str, Any]] = {
        "short-text": {"text": "A < é."},
        "short-call": {"calls": (_GO,)},
        "short-text-and-calls": {"text": "So:", "calls": (CaseCall(name="go", arguments={"n": 1}),) * 2},
    }
    return [
        Case(name=name, tools=(_TOOL,), reasoning="Hm.", chunks=(), every_cut=True, **output)
        for name, output in outputs.items()
    ]
