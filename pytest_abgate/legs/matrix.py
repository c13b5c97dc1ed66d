"""Expands a leg's `matrix` into cells, each with a name and a layer of keys."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from pytest_abgate.errors import InputError, suggest

Raw = dict[str, Any]
Cell = dict[tuple[str, ...], Any]
"""The settings of one cell, as a value for each key's path."""
_MOST_CELLS = 1000
_LONGEST_NAME = 100


def expand(name: str, matrix: Any) -> Iterator[tuple[str, Raw]]:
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
        suffix = own or "-".join(map(_label, cell.items())) or "base"
        yield _bounded(f"{name}-{suffix}"), _nested(cell)


def dotted(layer: Raw) -> Raw:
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


def _label(item: tuple[tuple[str, ...], Any]) -> str:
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
