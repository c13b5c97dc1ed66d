"""Our own cases, by group. None is written for one program: each follows from what the model wrote."""

from collections.abc import Callable
from typing import Any

from pytest_abgate.records import Call
from pytest_abgate.scripted.family import Family
from pytest_abgate.suites.conformance.case import Case, CaseCall, Tool
from pytest_abgate.wire import chat_requests as chat

Json = dict[str, Any]
_STRING: Json = {"type": "string"}
_TEXTS = {
    "digits": "12345",
    "leading-zeros": "0042",
    "true": "true",
    "null": "null",
    "quoted": '"hi"',
    "quotes": """she said "it's \\ fine\"""",
    "padded": "  two spaces  ",
    "newlines": "one\n\ntwo\r\n\tthree",
    "entities": "a &amp; b &lt;c&gt; & d",
    "unicode": "naïve 日本語 🙂",
    "html": '<b class="x">1 < 2</b>',
    "json-text": '{"a": [1, null]}',
    "empty": "",
}
_TEXT_SCHEMAS: dict[str, Callable[[str], Json]] = {
    "anyof": lambda text: {"anyOf": [_STRING, {"type": "null"}]},
    "type-list": lambda text: {"type": ["string", "null"]},
    "ref": lambda text: {"$ref": "#/$defs/Text"},
    "enum": lambda text: {"enum": [text, "other"]},
}
_TYPED: dict[str, tuple[Json, Any]] = {
    "integer": ({"type": "integer"}, -7),
    "float": ({"type": "number"}, 0.25),
    "boolean": ({"type": "boolean"}, False),
    "none": ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, None),
    "digit-list": ({"type": "array", "items": _STRING}, ["0042", "7"]),
    "empty-list": ({"type": "array"}, []),
    "empty-object": ({"type": "object"}, {}),
    "nested": ({"type": "object"}, {"a": [{"b": [[], {}], "c": None}], "d": '}]"', "é": 1.5}),
}
_LOOKUP = Tool(
    name="get_order", parameters={"type": "object", "properties": {"order_id": _STRING, "limit": {"type": "integer"}}}
)
_CALL = CaseCall(name="get_order", arguments={"order_id": "W-1", "limit": 2})
_OTHER = Tool(name="get_order_items", parameters={"type": "object", "properties": {"order_id": _STRING}})
_SECOND = CaseCall(name="get_order_items", arguments={"order_id": "W-2"})


def _one_value(name: str, schema: Json, value: Any, *, tool: str = "record", key: str = "value", **more: Any) -> Case:
    """Build a case that calls a tool with one argument, which has this schema and this value."""
    parameters: Json = {"type": "object", "properties": {key: schema}, "required": [key]}
    if "$ref" in schema:
        parameters["$defs"] = {"Text": _STRING, "Item": {"type": "object", "properties": {"id": _STRING}}}
    tools, calls = (Tool(name=tool, parameters=parameters),), (CaseCall(name=tool, arguments={key: value}),)
    return Case(name=name, tools=tools, calls=calls, **more)


def _case(name: str, **fields: Any) -> Case:
    return Case(**{"name": name, "tools": (_LOOKUP, _OTHER), "calls": (_CALL,), **fields})


def _values(family: Family) -> list[Case]:
    own_markup = family.calls(_case("sample").meaning.calls).strip()
    return [
        *(_one_value(name, _STRING, text) for name, text in _TEXTS.items()),
        *(_one_value(name, schema, value) for name, (schema, value) in _TYPED.items()),
        # No family can escape its own markup, so nothing says where such a value ends.
        _one_value("own-markup", _STRING, f"Write {own_markup} to call.", open=True),
        _one_value("think-tag", _STRING, "a </think> b", open=True),
    ]


def _schemas() -> list[Case]:
    texts = {"digits": "12345", "one": "1", "quoted": '"hi"'}
    return [
        *(
            _one_value(f"{name}-in-{kind}", schema(text), text)
            for kind, schema in _TEXT_SCHEMAS.items()
            for name, text in texts.items()
            if (name == "one") == (kind == "enum")
        ),
        _one_value("object-in-ref", {"$ref": "#/$defs/Item"}, {"id": "0042"}),
        _one_value("hyphens", _STRING, "a", tool="get-order", key="order-id"),
        _one_value("dots", _STRING, "a", tool="shop.orders.get", key="order.id"),
        Case(name="no-parameters", tools=(Tool(name="ping"),), calls=(CaseCall(name="ping"),)),
    ]


def _shapes() -> list[Case]:
    return [
        _case("one-call"),
        _case("no-call", calls=(), text="No tool is needed: 1 < 2."),
        _case("no-reasoning", reasoning=""),
        _case("parallel", calls=(_CALL, _SECOND)),
        _case("parallel-twins", calls=(_CALL, _CALL, _CALL)),
        _case("text-before", text="Let me look."),
        _case("text-around", text="Let me look.", after="\nThat should do.", open=True),
        _case("unclosed-think", closes_think=False),
        _case("unknown-tool", calls=(CaseCall(name="drop_table", arguments={"table": "orders"}),)),
        _case("cut-in-reasoning", cut="reasoning"),
        _case("cut-in-call", cut="call"),
    ]


def _history(*, reasoning: bool = False, count: int = 1, result: str = '{"status": "sent"}') -> tuple[Json, ...]:
    arguments = '{"order_id": "0042 é", "limit": 1}'
    calls = [Call(name="get_order", arguments=arguments, id=f"call_{number}") for number in range(count)]
    asking = chat.message("assistant", None, calls, "I should look it up." if reasoning else "")
    return (asking, *(chat.tool_result(call, result) for call in calls))


def _requests() -> list[Case]:
    talk = (chat.message("assistant", "Which?", reasoning="Unclear."), chat.message("user", "W-1"))
    cases = [
        _case("choice-auto", request=chat.tool_choice("auto")),
        _case("choice-none", request=chat.tool_choice("none"), calls=(), text="I will not call."),
        _case("choice-none-defied", request=chat.tool_choice("none"), open=True),
        # A grammar may rule out reasoning, so none is expected.
        _case("choice-required", request=chat.tool_choice("required"), reasoning=""),
        _case("choice-named", request=chat.named_choice("get_order"), reasoning=""),
        _case("no-tools", tools=(), calls=(), text="Hello."),
        _case("history-call", history=_history()),
        _case("history-parallel", history=_history(count=2)),
        _case("history-empty-result", history=_history(result="")),
        _case("history-reasoning", history=_history(reasoning=True)),
        _case("history-earlier-turn", history=talk),
    ]
    return [case.model_copy(update={"compare_prompts": True}) for case in cases]


def groups(family: Family) -> dict[str, list[Case]]:
    """Return the built-in cases for a model family, by group."""
    return {"values": _values(family), "schemas": _schemas(), "shapes": _shapes(), "requests": _requests()}
