"""Inputs on which a careless check would run for days. Each test ends only if its check is about linear."""

import json

import pytest

from pytest_abgate.judge.arguments import first_mismatch
from tests.judge.test_checks import call, faults

WORDS = r"^([A-Za-z]+\s?)+$"
ALMOST_WORDS = "a" * 5000 + "!"
DRAFT = "http://json-schema.org/draft-07/schema#"


@pytest.mark.parametrize(
    ("schema", "arguments", "found"),
    [
        ({"properties": {"a": {"pattern": WORDS}}}, {"a": ALMOST_WORDS}, True),
        ({"properties": {"a": {"pattern": WORDS}}}, {"a": "two words"}, False),
        ({"properties": {"a": {"pattern": "(?=b)b"}, "b": {"type": "string"}}}, {"a": "b", "b": 1}, True),
        ({"patternProperties": {WORDS: {"type": "integer"}}, "additionalProperties": False}, {ALMOST_WORDS: 1}, True),
        ({"patternProperties": {WORDS: {"type": "integer"}}, "additionalProperties": False}, {"word": 1}, False),
        ({"patternProperties": {WORDS: {"type": "integer"}}}, {"word": "1"}, True),
        ({"patternProperties": {WORDS: {}}, "unevaluatedProperties": False}, {ALMOST_WORDS: 1}, False),
        ({"$schema": DRAFT, "pattern": WORDS, "properties": {"a": {"$ref": "#"}}}, {"a": ALMOST_WORDS}, True),
        ({"properties": {"a": {"uniqueItems": True}}}, {"a": [{"n": n} for n in range(60_000)]}, False),
        ({"properties": {"a": {"uniqueItems": True}}}, {"a": [{"n": 1}, {"n": 1.0}]}, True),
    ],
    ids=range(10),
)
def test_a_schema_is_applied_without_backtracking(schema, arguments, found):
    assert (first_mismatch(schema, arguments) is not None) == found


def test_a_schema_that_branches_at_every_level_is_given_up_on():
    branch = {"type": "object", "properties": {"a": {"$ref": "#"}}}
    nested = json.loads('{"a": ' * 60 + "1" + "}" * 60)

    assert first_mismatch({"anyOf": [branch, branch]}, nested) is None


@pytest.mark.parametrize("opening", ["<tool_call>", "<function=", "invoke name=", "to=functions.", '{"name": "'])
def test_a_million_calls_that_never_close_are_searched_once(opening):
    assert faults(reasoning=opening * 1_000_000) == ["empty_reply"]
    assert faults("length", content=opening * 1_000_000) == ["truncated"]


def test_markup_that_the_user_supplied_is_looked_up_once():
    said = "x<" * 1_000_000 + "<tool_call>"
    arguments = json.dumps({"texts": ["<tool_call>"] * 100_000})

    assert faults(said=said, content="<tool_call>" * 100_000, tool_calls=[call(arguments)]) == []
