"""Turns an entry's ground truth into the calls that a faultless model would make, for the scripted model."""

import ast
import json
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_abgate.scripted.cue import Cue, ToolCall
from pytest_abgate.suites.bfcl.data import Data, Json

_JAVA_SUFFIXES = {"long": "L", "float": "f"}


class Truth:
    """The right calls for each entry of one category."""

    def __init__(self, data: Data, category: str) -> None:
        self._data, self._category = data, category
        self._entries, self._truths = data.entries(category), data.truths(category)

    def cues(self, position: int, name: str) -> list[Cue]:
        """One cue for each of the user's turns."""
        together = not self._category.startswith("multi_turn")
        turns = enumerate(self.calls(position))
        return [
            Cue(f"{name}/{turn}", tuple(calls), "That is all that I can do.", together=together)
            for turn, calls in turns
        ]

    def calls(self, position: int) -> list[list[ToolCall]]:
        """The calls of each turn."""
        functions = {each["name"]: each for each in self._entries[position].get("function", ())}
        if not self._truths:
            return [[] if "irrelevance" in self._category else [ToolCall(_as_offered(next(iter(functions))), {})]]
        if self._category.startswith("multi_turn"):
            return [[_parsed(call, self._data.parameter_names) for call in turn] for turn in self._truths[position]]
        return [
            [
                self._chosen(functions[name], options)
                for call in self._truths[position]
                for name, options in call.items()
            ]
        ]

    def _chosen(self, function: Json, options: Mapping[str, list[Any]]) -> ToolCall:
        """Take the first value that each parameter may have. An empty text among them makes it optional."""
        schemas, required = function["parameters"]["properties"], function["parameters"].get("required", ())
        arguments = {}
        for name, allowed in options.items():
            values = [each for each in allowed if each != ""] or allowed
            if values and name in schemas and (name in required or "" not in allowed):
                arguments[name] = self._written(_first_choices(values[0]), schemas[name])
        return ToolCall(_as_offered(function["name"]), arguments)

    def _written(self, value: Any, schema: Json) -> Any:
        """In Java and JavaScript, every argument is source text."""
        if self._category == "simple_java":
            return value if isinstance(value, str) else _java(value, schema)
        if self._category == "simple_javascript":
            return value if isinstance(value, str) else json.dumps(value)
        return value


def _as_offered(name: str) -> str:
    return name.replace(".", "_")


def _first_choices(value: Any) -> Any:
    """Within a value, each key of an object has a list of choices too."""
    if isinstance(value, list):
        return list(map(_first_choices, value))
    if not isinstance(value, dict):
        return value
    choices = {key: each if isinstance(each, list) else [each] for key, each in value.items()}
    return {key: each[0] for key, each in choices.items() if each and "" not in each}


def _java(value: Any, schema: Json) -> str:
    if isinstance(value, dict):
        puts = " ".join(f"put({json.dumps(key)}, {_java(each, {})});" for key, each in value.items())
        return f"new HashMap<String, Object>() {{{{ {puts} }}}}"
    if not isinstance(value, list):
        return json.dumps(value) + _JAVA_SUFFIXES.get(schema.get("type", ""), "")
    items = schema.get("items", {})
    if schema.get("type") == "ArrayList":
        listed = (each if items.get("type") == "any" else _java(each, items) for each in value)
        return f"new ArrayList<>(Arrays.asList({', '.join(map(str, listed))}))"
    listed = (each if isinstance(each, str) else _java(each, items) for each in value)
    return f"new Object[]{{{', '.join(listed)}}}"


def _parsed(source: str, parameter_names: Mapping[str, Sequence[str]]) -> ToolCall:
    """Read a call that is written in Python, such as `cd('documents')`."""
    call = ast.parse(source, mode="eval").body
    assert isinstance(call, ast.Call)
    name = ast.unparse(call.func)
    given = dict(zip(parameter_names[name], call.args, strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    return ToolCall(name, {key: ast.literal_eval(value) for key, value in given.items()})
