"""Cases for the ways in which a schema can give a type, and for names."""

from collections.abc import Callable

from pytest_abgate.scripted.family import Family
from pytest_abgate.suites.conformance.builtin.parts import STRING, one_value
from pytest_abgate.suites.conformance.case import Case, CaseCall, Tool
from pytest_abgate.wire.json_text import Json

_TEXT_SCHEMAS: dict[str, Callable[[str], Json]] = {
    "anyof": lambda text: {"anyOf": [STRING, {"type": "null"}]},
    "type-list": lambda text: {"type": ["string", "null"]},
    "ref": lambda text: {"$ref": "#/$defs/Text"},
    "enum": lambda text: {"enum": [text, "other"]},
}


def cases(family: Family) -> list[Case]:
    texts = {"digits": "12345", "one": "1", "quoted": '"hi"'}
    return [
        *(
            one_value(f"{name}-in-{kind}", schema(text), text)
            for kind, schema in _TEXT_SCHEMAS.items()
            for name, text in texts.items()
            if (name == "one") == (kind == "enum")
        ),
        one_value("object-in-ref", {"$ref": "#/$defs/Item"}, {"id": "0042"}),
        one_value("hyphens", STRING, "a", tool="get-order", key="order-id"),
        one_value("dots", STRING, "a", tool="shop.orders.get", key="order.id"),
        Case(name="no-parameters", tools=(Tool(name="ping"),), calls=(CaseCall(name="ping"),)),
    ]
