"""Reads the entries and the ground truth that bfcl-eval ships, without importing it."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.host.programs import Installed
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
_REMEDY = "Set harness_venv to an environment with bfcl-eval 2026.3.23; see docs/bfcl.md."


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
