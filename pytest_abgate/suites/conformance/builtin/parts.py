"""The tools, calls and messages that our own cases are made of."""

from typing import Any

from pytest_abgate.records import Call
from pytest_abgate.suites.conformance.case import Case, CaseCall, Tool
from pytest_abgate.wire import chat_requests as chat
from pytest_abgate.wire.json_text import Json

STRING: Json = {"type": "string"}
LOOKUP = Tool(
    name="get_order", parameters={"type": "object", "properties": {"order_id": STRING, "limit": {"type": "integer"}}}
)
CALL = CaseCall(name="get_order", arguments={"order_id": "W-1", "limit": 2})
OTHER = Tool(name="get_order_items", parameters={"type": "object", "properties": {"order_id": STRING}})
SECOND = CaseCall(name="get_order_items", arguments={"order_id": "W-2"})


def one_value(name: str, schema: Json, value: Any, *, tool: str = "record", key: str = "value", **more: Any) -> Case:
    """Build a case that calls a tool with one argument, which has this schema and this value."""
    parameters: Json = {"type": "object", "properties": {key: schema}, "required": [key]}
    if "$ref" in schema:
        parameters["$defs"] = {"Text": STRING, "Item": {"type": "object", "properties": {"id": STRING}}}
    tools, calls = (Tool(name=tool, parameters=parameters),), (CaseCall(name=tool, arguments={key: value}),)
    return Case(name=name, tools=tools, calls=calls, **more)


def with_a_call(name: str, **fields: Any) -> Case:
    """Build a case that offers two tools and, unless `fields` say otherwise, calls one of them."""
    return Case(**{"name": name, "tools": (LOOKUP, OTHER), "calls": (CALL,), **fields})


def call_and_results(
    *, reasoning: bool = False, count: int = 1, result: str = '{"status": "sent"}'
) -> tuple[Json, ...]:
    """The messages of an earlier turn with this many calls, and of their results."""
    arguments = '{"order_id": "0042 é", "limit": 1}'
    calls = [Call(name="get_order", arguments=arguments, id=f"call_{number}") for number in range(count)]
    asking = chat.message("assistant", None, calls, "I should look it up." if reasoning else "")
    return (asking, *(chat.tool_result(call, result) for call in calls))


def with_a_text(name: str, text: str = "Four apples.", **fields: Any) -> Case:
    """Build a case that offers no tool, and answers with a text."""
    return Case(**{"name": name, "text": text, **fields})
