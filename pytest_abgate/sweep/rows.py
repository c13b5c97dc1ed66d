"""A run as flat rows, for a spreadsheet or a dashboard. Those of a throughput leg have InferenceX's keys."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_abgate.sweep.status import RunStatus

Row = dict[str, Any]
_STAYS_TEXT = re.compile(r"(?!true$|false$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W?\d)[^\W\d]", re.I)
"""The start of a text that no spreadsheet reads as a formula, a number, a truth value or a date."""


def rows_of(run: RunStatus) -> Iterator[Row]:
    shared: Row = run.model_dump(include={"leg", "suite", "model", "runner", "started", "status", "verdict", "folder"})
    shared["marks"] = " ".join(run.marks)
    shared |= {f"matrix.{key}": value for key, value in (run.cell.values if run.cell else {}).items()}
    shared |= {f"labels.{key}": value for key, value in run.labels.items()}
    summary = run.summary
    if summary is None or not summary.throughput:
        yield shared | _accuracy(run)
        return
    for role, arm in summary.arms.items():
        version = next((program.version for program in reversed(arm.programs) if program.version), None)
        for level in summary.throughput:
            own = {"role": role, "arm": arm.name, "model": arm.model, "version": version, "conc": level.conc}
            figures = getattr(level, role) or {}
            yield shared | own | figures | ({"hw": None} if run.on_cpu else {})


def _accuracy(run: RunStatus) -> Row:
    row: Row = {f"{role}_score": score for role, score in run.scores.items()}
    if run.change:
        row |= run.change.model_dump(include={"delta", "low", "high"})
    row |= {f"{role}_cost": cost for role, cost in run.cost.items()}
    return row | {f"{role}_model_mix": mix for role, mix in run.model_mix.items() if mix}


def as_csv(rows: Sequence[Row]) -> str:
    """Write the rows with a byte order mark, by which Excel knows UTF-8. An unknown figure is an empty cell."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    csv.writer(text).writerows([names, *([_cell(row.get(name)) for name in names] for row in rows)])
    return f"\ufeff{text.getvalue()}"


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and value and not _STAYS_TEXT.match(value) else value
