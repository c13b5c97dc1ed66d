"""Reads the entries that bfcl-eval ships, without importing it, and the calls that a faultless model would write."""

import ast
import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.host.programs import Installed
from pytest_abgate.scripted.cue import Cue, ToolCall
from pytest_abgate.suites.harness import python_of, version_in

Json = dict[str, Any]
HARNESS = "bfcl-eval"
CATEGORIES = (
    *("simple_python", "simple_java", "simple_javascript", "multiple", "parallel", "parallel_multiple", "irrelevance"),
    *("live_simple", "live_multiple", "live_parallel", "live_parallel_multiple", "live_irrelevance", "live_relevance"),
    *("multi_turn_base", "multi_turn_miss_func", "multi_turn_miss_param", "multi_turn_long_context"),
)
NOT_RUN = {
    **dict.fromkeys(("web_search_base", "web_search_no_snippet"), "needs the web and a key in the harness"),
    **dict.fromkeys(("memory_kv", "memory_vector", "memory_rec_sum"), "has entries that depend on each other"),
    "format_sensitivity": "is only for prompting mode",
}
"""BFCL's other categories, each with the reason why we do not run it."""
_REMEDY = "Set harness_venv to an environment with bfcl-eval 2026.3.23; see docs/suites/bfcl.md."


_JAVA_SUFFIXES = {"long": "L", "float": "f"}


@dataclass(frozen=True)
class Data:
    """The data of one installed bfcl-eval."""

    version: str
    package: Path

    @classmethod
    def find(cls, venv: Path | None) -> "Data":
        version = version_in(venv, HARNESS, _REMEDY)
        package = Installed(python_of(venv), {}).package_folder("bfcl_eval", "")
        if package is None:
            raise InputError(f"{python_of(venv)} cannot find the package bfcl_eval. {_REMEDY}")
        return cls(version, package)

    def files_of(self, category: str) -> list[Path]:
        """The file of a category's entries, and that of its ground truth if it has one."""
        folders = (self.package / "data", self.package / "data/possible_answer")
        files = [file for folder in folders for file in folder.glob(f"BFCL_v?_{category}.json")]
        if not files:
            raise InputError(f"bfcl-eval {self.version} has no data for {category}. {_REMEDY}")
        return files

    def entries(self, category: str) -> list[Json]:
        return _lines(self.files_of(category)[0])

    def truths(self, category: str) -> list[Any]:
        """Each entry's ground truth, by position. The relevance categories have none."""
        return [line["ground_truth"] for file in self.files_of(category)[1:] for line in _lines(file)]

    @functools.cached_property
    def parameter_names(self) -> dict[str, list[str]]:
        """The parameters of each function of the multi-turn categories, in their order."""
        functions = [
            each for file in (self.package / "data/multi_turn_func_doc").glob("*.json") for each in _lines(file)
        ]
        return {each["name"]: list(each["parameters"]["properties"]) for each in functions}


def _lines(file: Path) -> list[Json]:
    return [json.loads(line) for line in file.read_bytes().split(b"\n") if line.strip()]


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
