"""Cases for argument values that parsers retype, trim or decode."""

from typing import Any

from pytest_abgate.scripted.family import Family
from pytest_abgate.suites.conformance.builtin.parts import STRING, one_value, with_a_call
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.wire.json_text import Json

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
_TYPED: dict[str, tuple[Json, Any]] = {
    "integer": ({"type": "integer"}, -7),
    "float": ({"type": "number"}, 0.25),
    "boolean": ({"type": "boolean"}, False),
    "none": ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, None),
    "digit-list": ({"type": "array", "items": STRING}, ["0042", "7"]),
    "empty-list": ({"type": "array"}, []),
    "empty-object": ({"type": "object"}, {}),
    "nested": ({"type": "object"}, {"a": [{"b": [[], {}], "c": None}], "d": '}]"', "é": 1.5}),
}


def cases(family: Family) -> list[Case]:
    own_markup = family.calls(with_a_call("sample").meaning.calls).strip()
    return [
        *(one_value(name, STRING, text) for name, text in _TEXTS.items()),
        *(one_value(name, schema, value) for name, (schema, value) in _TYPED.items()),
        # No family can escape its own markup, so nothing says where such a value ends.
        one_value("own-markup", STRING, f"Write {own_markup} to call.", open=True),
        one_value("think-tag", STRING, "a </think> b", open=True),
    ]
