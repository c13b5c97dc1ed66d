"""The conditions under which a fault was seen. A known entry accepts a fault only under the same conditions."""

from collections.abc import Iterable, Iterator

from pytest_abgate.json_text import as_table
from pytest_abgate.judge.model_text import ModelText
from pytest_abgate.records import Fault, Request

STREAMED = "the reply is streamed"
_FORCED, _FORMAT = "a call is forced", "a format is asked for"
_OF_THE_REQUEST = (STREAMED, _FORCED, _FORMAT)
_SCHEMA_KEYWORDS = ("anyOf", "oneOf", "allOf", "$ref")


def of_turn(request: Request, written: ModelText, *, streamed: bool, was_cut: bool) -> tuple[str, ...]:
    """Name what is unusual in a turn's request, and in what the model wrote."""
    conditions = {
        STREAMED: streamed,
        _FORCED: request.forces_a_call,
        _FORMAT: request.has_format,
        "the token limit cut the output": was_cut,
        "the model left its reasoning open": written.ends_within_reasoning and not was_cut,
        "the model repeated a think tag": written.repeats_a_think_tag,
        "the model drafted a call in its reasoning": written.drafts_a_call,
        "the model broke a call's markup": not written.has_sound_calls and not was_cut,
    }
    return tuple(name for name, holds in conditions.items() if holds)


def of_argument(request: Request, tool: str, key: str) -> Iterator[str]:
    """Name the form of an argument's schema, unless it is a plain type. Parsers guess a value's type from that."""
    schema = as_table(as_table(as_table((request.tools or {}).get(tool)).get("properties")).get(key))
    if keyword := next((each for each in _SCHEMA_KEYWORDS if each in schema), None):
        yield f"the argument's schema has {keyword}"
    elif not isinstance(schema.get("type"), str):
        yield "the argument's schema has no single type"


def of_fault(fault: Fault, conditions: Iterable[str]) -> tuple[str, ...]:
    """Choose those of a turn's conditions that can have brought this fault about."""
    if fault.part == "prompt":
        conditions = [each for each in conditions if each == STREAMED]
    elif fault.part not in ("reply", "status"):
        conditions = [each for each in conditions if each in _OF_THE_REQUEST]
    return tuple(dict.fromkeys((*conditions, *fault.trigger)))
