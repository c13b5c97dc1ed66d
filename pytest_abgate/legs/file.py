"""Reads a legs file, however an editor saved it, into one merged table per leg."""

import difflib
import fnmatch
import functools
import re
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pytest_abgate.errors import InputError, suggest
from pytest_abgate.legs.matrix import dotted, expand
from pytest_abgate.legs.schema import SHARED_ARM_KEYS
from pytest_abgate.legs.text import read_text
from pytest_abgate.legs.typed_text import TypedFloat
from pytest_abgate.limits import DEEPEST_NESTING, SETTINGS_FILE_BYTES
from pytest_abgate.records import ROLES, MatrixCell
from pytest_abgate.wire.json_text import is_deeper_than

Raw = dict[str, Any]
ROUTES_FILE = "file"
"""The key of a `routes` table that names the file to which its other keys are changes."""
_SECTIONS = ("defaults", "runners", "leg")


class Legs(NamedTuple):
    """The legs of one file, merged but not yet validated."""

    tables: dict[str, Raw]
    """Each leg's table, by its name. A leg with a matrix is here as its cells."""
    cells: dict[str, list[str]]
    """The names of the cells of each leg that has a matrix."""
    layers: dict[str, Raw]
    """The keys that the matrix gives each cell."""

    def cell_named(self, name: str) -> MatrixCell | None:
        matrix = next((matrix for matrix, cells in self.cells.items() if name in cells), None)
        if matrix is None:
            return None
        return MatrixCell(matrix=matrix, cells=tuple(self.cells[matrix]), values=dotted(self.layers[name]))

    def named(self, words: Iterable[str]) -> list[str]:
        """List the legs that these words select.

        Each word is a leg, a matrix or a pattern such as `glm*`, or several of them with commas in between.
        """
        found = []
        parts = [part.strip() for part in ",".join(words).split(",")]
        for word in filter(None, parts):
            names = self.cells.get(word) or fnmatch.filter(self.tables, word)
            if not names:
                raise InputError(f'no leg is named "{word}". {suggest(word, [*self.cells, *self.tables])}')
            found += names
        return list(dict.fromkeys(found))


def read_toml(path: Path, label: str, parse_float: Callable[[str], float] = float) -> Raw:
    """Read a TOML file, or raise an InputError that calls the file `label`."""
    text = read_text(path, label, most_bytes=SETTINGS_FILE_BYTES)
    too_deep = f"{label}: it nests lists and tables more than {DEEPEST_NESTING} deep, which is the limit."
    try:
        table = tomllib.loads(text, parse_float=parse_float)
    except RecursionError:
        raise InputError(too_deep) from None
    except ValueError as error:
        raise InputError(f"{label}: not valid TOML: {error}.{_toml_remedy(text, str(error))}") from None
    if is_deeper_than(table, DEEPEST_NESTING):
        raise InputError(too_deep)
    return table


def _toml_remedy(text: str, error: str) -> str:
    """Advice for a syntax error, with a space in front, or an empty string if the mistake is not a common one."""
    at = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(at[1]) - 1] if at else ""
    if re.search("[“”‘’]", line):
        return ' Replace the curly quotes with plain ones (").'
    if re.search("[\u00a0\u200b\ufeff]", line):
        return " That line holds an invisible character, such as a no-break space: retype it."
    if re.search(r"=\s*(True|False)\b", line):
        return " Write true and false in lower case."
    if "\\" in line:
        return " Use forward slashes, or single quotes around a value with backslashes."
    return ' Text needs quotes: key = "value".' if "Invalid value" in error else ""


def merge(under: Raw, over: Raw) -> Raw:
    """Return `under` with `over` on top. Tables merge key by key, and any other value is replaced."""
    merged = dict(under)
    for key, value in over.items():
        # Whole routes have a schema_version. Any less is a change to the file that was named before.
        if key == "routes" and isinstance(merged.get(key), str) and isinstance(value, dict):
            merged[key] = {} if "schema_version" in value else {ROUTES_FILE: merged[key]}
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def overlay(under: Raw, layer: Raw) -> Raw:
    """Add one layer to a leg. Its shared arm keys go down to both arms first, so that the later layer always wins."""
    shared = {key: value for key, value in layer.items() if key in SHARED_ARM_KEYS}
    own = {key: value for key, value in layer.items() if key not in shared}
    for key in ("user", "judge"):
        if isinstance(own.get(key), str):
            own[key] = {"model": own[key]}
    return merge(merge(under, dict.fromkeys(ROLES, shared)), own)


def read_legs(path: Path, label: str, runner: str | None = None) -> Legs:
    """Read every leg, each on top of the defaults and its runner's table. A given `runner` is used for all legs."""
    if not path.exists():
        raise InputError(f"{label}: no such file. Write a starter with `abgate init`, or name one with --legs-file.")
    document = read_toml(path, label, TypedFloat)
    for key in document:
        if key not in _SECTIONS:
            raise InputError(f'{label}: unknown section or key "{key}". {suggest(key, _SECTIONS)}')
    defaults, runners, tables = document.get("defaults", {}), document.get("runners", {}), document.get("leg", [])
    if not isinstance(defaults, dict):
        raise InputError(f"{label}: defaults must be one table. Write [defaults].")
    if not isinstance(runners, dict) or not all(isinstance(table, dict) for table in runners.values()):
        raise InputError(f"{label}: each runner must be a table. Write [runners.NAME].")
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError(f"{label}: each leg starts with [[leg]], in double brackets.")

    legs: dict[str, Raw] = {}
    cells: dict[str, list[str]] = {}
    of_cells: dict[str, Raw] = {}
    for number, table in enumerate(tables, start=1):
        name = table.get("name")
        name = name.strip() if isinstance(name, str) else ""
        if not name:
            raise InputError(f'{label}: leg number {number} has no name. Give it one: name = "my-leg".')
        if name in legs or name in cells:
            raise InputError(f'{label}: two legs are named "{name}". Rename leg number {number}.')
        try:
            matrix = table.get("matrix")
            layers = [(name, {})] if matrix is None else list(expand(name, matrix))
            own = {key: value for key, value in table.items() if key != "matrix"}
            for cell, layer in layers:
                if cell in legs or cell in cells:
                    raise InputError(f'two cells or legs are named "{cell}". List them as entries, each with a name.')
                its_runner = runner or str({**defaults, **own, **layer}.get("runner")).strip()
                stack = (defaults, _runner_table(its_runner, runners), own, layer, {"name": cell})
                legs[cell] = functools.reduce(overlay, stack, {})
        except InputError as error:
            raise InputError(f'{label}: leg "{name}": {error}') from None
        if matrix is not None:
            cells[name] = [cell for cell, _ in layers]
            of_cells |= dict(layers)
    return Legs(legs, cells, of_cells)


def _runner_table(runner: str, runners: Raw) -> Raw:
    # A runner needs no table, but one that nearly has one would silently lose its tp and GPUs.
    if runner not in runners and (near := difflib.get_close_matches(runner.lower(), runners, 1, 0.8)):
        raise InputError(
            f'runner "{runner}" has no table. Did you mean "{near[0]}"? If not, add an empty [runners.{runner}].'
        )
    return dict(runners.get(runner, {}))
