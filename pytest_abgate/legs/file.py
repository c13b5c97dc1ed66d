"""Reads a legs file into one merged table for each leg: defaults, runner, leg, matrix cell, and then `--leg-set`."""

import difflib
import fnmatch
import functools
import hashlib
import itertools
import math
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pytest_abgate.errors import InputError, suggest
from pytest_abgate.files import read_text
from pytest_abgate.json_text import is_deeper_than
from pytest_abgate.legs.schema import SHARED_ARM_KEYS
from pytest_abgate.legs.typed_text import TypedFloat, TypedText
from pytest_abgate.limits import DEEPEST_NESTING, SETTINGS_FILE_BYTES
from pytest_abgate.records import ROLES, MatrixCell

Raw = dict[str, Any]
ROUTES_FILE = "file"
"""The key of a `routes` table that names the file to which its other keys are changes."""
_SECTIONS = ("defaults", "runners", "leg")
Cell = dict[tuple[str, ...], Any]
"""The settings of one cell, as a value for each key's path."""
_MOST_CELLS = 1000
_LONGEST_NAME = 100

_SETTING = re.compile(r"""(?P<key>(?:"[^"]*"|'[^']*'|[^="'])+)=(?P<value>.*)""", re.DOTALL)
"""The form of KEY=VALUE. The key ends at the first equals sign that is not in quotes."""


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
        return MatrixCell(matrix=matrix, cells=tuple(self.cells[matrix]), values=_dotted(self.layers[name]))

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
            layers = [(name, {})] if matrix is None else list(_matrix_cells(name, matrix))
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


def _matrix_cells(name: str, matrix: Any) -> Iterator[tuple[str, Raw]]:
    """Yield the name and the layer of keys of each cell of a leg's matrix.

    A table gives the product of its lists, less the cells in `exclude` and plus the cells in `include`. A list gives
    only the cells that it holds.
    """
    table = {"include": matrix} if isinstance(matrix, list) else matrix
    if not isinstance(table, dict):
        raise InputError("matrix must be a table of lists, such as { tp = [2, 4] }, or a list of tables.")
    lists = _flat({key: value for key, value in table.items() if key not in ("include", "exclude")})
    axes = {path: values if isinstance(values, list) else [values] for path, values in lists.items()}
    if empty := next((path for path, values in axes.items() if not values), None):
        raise InputError(f"matrix.{'.'.join(empty)} is empty. List at least one value.")
    if (size := math.prod(map(len, axes.values()))) > _MOST_CELLS:
        raise InputError(f"matrix has {size:,} cells, and the limit is {_MOST_CELLS:,}. Split the leg.")
    cells = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())] if axes else []
    for unwanted in _entries(table, "exclude"):
        if unknown := next((".".join(path) for path in unwanted if path not in axes), None):
            raise InputError(
                f'matrix.exclude has "{unknown}", which is no axis. {suggest(unknown, map(".".join, axes))}'
            )
        cells = [cell for cell in cells if any(cell[path] != value for path, value in unwanted.items())]
    cells += _entries(table, "include")
    if not cells:
        raise InputError("matrix has no cells. List some values, or leave it out.")
    for cell in cells:
        own = cell.pop(("name",), None)
        suffix = own or "-".join(map(_cell_name_part, cell.items())) or "base"
        yield _bounded(f"{name}-{suffix}"), _nested(cell)


def _dotted(layer: Raw) -> Raw:
    """A cell's values by their dotted keys, such as `candidate.tp`."""
    return {".".join(path): value for path, value in _flat(layer).items()}


def _entries(table: Raw, key: str) -> list[Cell]:
    entries = table.get(key, [])
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        raise InputError(f"matrix.{key} must be a list of tables, such as [{{ tp = 4, ep = 4 }}].")
    return [_flat(each) for each in entries]


def _flat(table: Raw, above: tuple[str, ...] = ()) -> Cell:
    """Flatten nested tables into values by path. `"candidate.tp"` in quotes means the same as without them."""
    flat: Cell = {}
    for key, value in table.items():
        path = (*above, key) if above else tuple(key.split("."))
        flat |= _flat(value, path) if isinstance(value, dict) else {path: value}
    return flat


def _nested(cell: Cell) -> Raw:
    """Turn values by path back into nested tables."""
    layer: Raw = {}
    for (*parents, key), value in cell.items():
        table = layer
        for parent in parents:
            table = table.setdefault(parent, {})
            if not isinstance(table, dict):
                raise InputError(f"matrix sets both {parent} and a key within it. Keep one.")
        table[key] = value
    return layer


def _cell_name_part(item: tuple[tuple[str, ...], Any]) -> str:
    """The part of a cell's name that stands for one setting, such as `tp2`."""
    (*_, key), value = item
    if isinstance(value, bool):
        return key if value else f"no_{key}"
    if isinstance(value, dict):
        value = list(value.values())
    parts = value if isinstance(value, list) else [value]
    if parts and all(isinstance(part, int | float) for part in parts):
        return key + "to".join(dict.fromkeys(map(str, (parts[0], parts[-1]))))
    words = "+".join(str(part).rstrip("/").rpartition("/")[2] for part in parts)
    return re.sub(r"[^\w.+]+", "-", words, flags=re.ASCII).strip("-") or f"no_{key}"


def _bounded(name: str) -> str:
    """Shorten a name that is too long, and end it with a hash so that it stays unique."""
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def smoke(domain: str | None) -> Raw:
    """The layer that `--leg-smoke` adds: one trial of three tasks, in one domain if `domain` is given."""
    return {"trials": 1, "tasks": 3} | ({"domains": [domain]} if domain else {})


def parse_override(setting: str) -> Raw:
    """Turn `candidate.tp=2` into `{"candidate": {"tp": 2}}`. A value is read as its key needs it."""
    found = _SETTING.fullmatch(setting)
    path = _key_path(found["key"]) if found else []
    if not found or not all(path):
        key = setting.partition("=")[0]
        raise InputError(f"--leg-set {key}: expected KEY=VALUE, such as tasks=5 or candidate.tool_parser=qwen.")
    layer = _override_value(found["value"])
    for part in reversed(path):
        layer = {part: layer}
    return dict(layer)


def _key_path(key: str) -> list[str]:
    """The parts of a dotted key. Unlike TOML, we allow a slash or a space in a part without quotes."""
    try:
        table = tomllib.loads(f"{key} = 0")
    except ValueError:
        return [part.strip() for part in key.split(".")]
    path = []
    while table:
        part, table = table.popitem()
        path.append(part)
    return path or [""]


def _override_value(text: str) -> Any:
    """Read a table or a quoted text as TOML. Anything else stays as it was typed, until its key's type is known."""
    try:
        value = tomllib.loads(f"value = {text}", parse_float=TypedFloat)["value"]
    except (ValueError, RecursionError):
        return TypedText(text, text.strip())
    return value if isinstance(value, dict | str) else TypedText(text, value)
