"""A program that prints valid cases without end, one JSON object on each line. Its one argument is the seed.

It is a program of its own because Hypothesis also draws constants from the modules that are loaded. Here those are
always the same, so the same seed gives the same cases.
"""

import html
import json
import signal
import string
import sys
from typing import Any, NamedTuple

import hypothesis
from hypothesis import strategies as st

from pytest_abgate.json_text import Json
from pytest_abgate.records import Call
from pytest_abgate.scripted.cue import MARK
from pytest_abgate.scripted.family import TAG, as_json
from pytest_abgate.wire import chat_requests as chat


class Typed(NamedTuple):
    """A schema, and a value that fits it."""

    schema: Json
    value: Any


_WORDS = st.text(string.ascii_lowercase, min_size=3, max_size=6)
_NAMES = _WORDS | st.builds("{}{}{}".format, _WORDS, st.sampled_from("_-"), st.integers(0, 99))
_CHARACTERS = st.sampled_from(string.printable[:95] + "\n\t") | st.characters(categories=("L", "N", "P", "S"))
# No family can escape its own markup, so a text that held any would have no one right reading.
_FREE_TEXTS = st.text(_CHARACTERS, max_size=12).filter(lambda text: not TAG.search(text) and MARK not in text)
_SENTENCES = st.lists(_NAMES, min_size=1, max_size=4).map(" ".join) | _FREE_TEXTS.map("So {}.".format)
_INTEGERS = st.integers(-(2**53), 2**53)
_FRACTIONS = st.floats(-1e9, 1e9, allow_subnormal=False).filter(lambda number: not number.is_integer())
_LITERALS = st.none() | st.booleans() | _INTEGERS | _FRACTIONS | _FREE_TEXTS
_SPACES = st.text(" \n\t", max_size=2)
_TEXTS = st.one_of(
    _FREE_TEXTS,
    _LITERALS.map(as_json),
    st.one_of(st.lists(_LITERALS, max_size=2), st.dictionaries(_NAMES, _LITERALS, max_size=1)).map(as_json),
    st.builds("{}{}{}".format, _SPACES, _FREE_TEXTS, _SPACES),
    _FREE_TEXTS.map(html.escape),
)


def _of_type(name: str, values: st.SearchStrategy[Any]) -> st.SearchStrategy[Typed]:
    return values.map(lambda value: Typed({"type": name}, value))


def _as_object(properties: dict[str, Typed]) -> Typed:
    schemas = {name: each.schema for name, each in properties.items()}
    schema = {"type": "object", "properties": schemas, "required": list(properties)}
    return Typed(schema, {name: each.value for name, each in properties.items()})


def _as_array(item: Typed, length: int) -> Typed:
    return Typed({"type": "array", "items": item.schema}, [item.value] * length)


@st.composite
def _retyped(draw: st.DrawFn, plain: st.SearchStrategy[Typed]) -> Typed:
    """Give a value's type in one of the ways that JSON Schema allows."""
    schema, value = draw(plain)
    ways = [Typed(schema, value), Typed({"enum": [value]}, value), Typed({"allOf": [schema]}, value)]
    # A family that writes texts without quotes has one spelling for null and for this text.
    if str(value).strip().lower() not in ("null", "none"):
        for nullable in ({"anyOf": [schema, {"type": "null"}]}, schema | {"type": [schema["type"], "null"]}):
            ways += [Typed(nullable, value), Typed(nullable, None)]
    return draw(st.sampled_from(ways))


_STRINGS = _of_type("string", _TEXTS)
_SCALARS = st.one_of(
    _STRINGS,
    _of_type("integer", _INTEGERS),
    _of_type("number", _FRACTIONS),
    _of_type("boolean", st.booleans()),
)
_VALUES = st.recursive(
    _SCALARS,
    lambda inner: (
        st.builds(_as_array, inner, st.integers(0, 2)) | st.dictionaries(_NAMES, inner, max_size=2).map(_as_object)
    ),
    max_leaves=3,
)
_ARGUMENTS = st.dictionaries(_NAMES, _STRINGS | _retyped(_STRINGS) | _retyped(_VALUES), max_size=4).map(_as_object)


@st.composite
def _message(draw: st.DrawFn, role: str) -> Json:
    text = draw(_SENTENCES)
    return chat.message(role, text) | draw(st.sampled_from([{}, {"content": [{"type": "text", "text": text}]}]))


@st.composite
def _history(draw: st.DrawFn, tools: dict[str, Typed]) -> list[Json]:
    messages: list[Json] = []
    for _ in range(draw(st.integers(0, 2))):
        names = draw(st.lists(st.sampled_from(list(tools)), max_size=2))
        calls = [
            Call(name=name, arguments=as_json(tools[name].value), id=f"call{len(messages) + place:05}")
            for place, name in enumerate(names)
        ]
        if calls:
            content, reasoning = draw(st.sampled_from([None, ""]) | _SENTENCES), draw(st.just("") | _SENTENCES)
            messages.append(chat.message("assistant", content, calls, reasoning))
            messages += [chat.tool_result(call, draw(_TEXTS)) for call in calls]
        else:
            messages += [draw(_message("assistant")), draw(_message("user"))]
    return messages


@st.composite
def _case(draw: st.DrawFn) -> Json:
    tools = draw(st.dictionaries(_NAMES, _ARGUMENTS, min_size=1, max_size=2))
    called = draw(st.lists(st.sampled_from(list(tools)), min_size=1, max_size=3) | st.just(list(tools)[1:]))
    return {
        "name": "generated",
        "tools": [{"name": name, "parameters": each.schema} for name, each in tools.items()],
        "history": draw(st.just([]) | _history(tools)),
        "reasoning": draw(_SENTENCES),
        "text": draw(st.just("") | _SENTENCES if called else _SENTENCES),
        "calls": [{"name": name, "arguments": tools[name].value} for name in called],
        "chunks": [draw(st.integers(1, 8) | st.integers(9, 200))],
    }


def main(seed: int) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # The program ends when nobody reads on.

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=sys.maxsize,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(_case())
    def print_cases(case: Json) -> None:
        print(json.dumps(case), flush=True)

    print_cases()


if __name__ == "__main__":
    main(int(sys.argv[1]))
