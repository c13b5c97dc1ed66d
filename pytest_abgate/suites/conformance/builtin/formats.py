"""Cases for structured output. Each also checks that a grammar is in force when the answer starts."""

from pytest_abgate.scripted.family import Family
from pytest_abgate.suites.conformance.builtin.parts import (
    CALL,
    LOOKUP,
    SECOND,
    STRING,
    call_and_results,
    with_a_call,
    with_a_text,
)
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.wire import chat_requests as chat
from pytest_abgate.wire.json_text import Json

_SCHEMA = {"type": "object", "properties": {"fruit": STRING}, "required": ["fruit"], "additionalProperties": False}
_FORMATS: dict[str, Json] = {
    "schema": {"response_format": {"type": "json_schema", "json_schema": {"name": "pick", "schema": _SCHEMA}}},
    "object": {"response_format": {"type": "json_object"}},
}
_ANSWER = '{"fruit": "pear"}'


def cases(family: Family) -> list[Case]:
    switches = {"": {}, "-on": chat.thinking(is_on=True), "-off": chat.thinking(is_on=False)}
    forced = {"required": chat.tool_choice("required"), "named": chat.named_choice(CALL.name)}
    schema = _FORMATS["schema"]
    made = [
        *(
            with_a_text(f"json-{name}{switch}", _ANSWER, request=wanted | thinking)
            for name, wanted in _FORMATS.items()
            for switch, thinking in switches.items()
        ),
        with_a_text("json-with-markup", '{"fruit": "1 < 2, [x] and <b>"}', request=schema),
        with_a_text("json-like-a-call", '{"name": "Ada", "arguments": {}}', request=_FORMATS["object"]),
        with_a_text("json-with-tools", _ANSWER, tools=(LOOKUP,), request=schema),
        with_a_text("json-with-choice-none", _ANSWER, tools=(LOOKUP,), request=schema | chat.tool_choice("none")),
        with_a_text("json-after-a-call", _ANSWER, tools=(LOOKUP,), request=schema, history=call_and_results()),
        with_a_text("format-text", request={"response_format": {"type": "text"}}),
    ]
    for name, choice in forced.items():
        made += [
            with_a_call(f"json-and-{name}", request=choice | _FORMATS["object"]),
            with_a_call(f"{name}-thinking-on", request=choice | chat.thinking(is_on=True)),
            with_a_call(f"{name}-thinking-off", request=choice | chat.thinking(is_on=False)),
        ]
    made.append(with_a_call("required-parallel", calls=(CALL, SECOND), request=forced["required"]))
    return [case.model_copy(update={"chunks": (1, 5)}) for case in made]
