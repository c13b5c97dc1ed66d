"""Our own cases, one group in each file. None is written for one program: each follows from what the model wrote."""

from collections.abc import Callable

from pytest_abgate.scripted.family import Family
from pytest_abgate.suites.conformance.builtin import (
    cuts,
    fields,
    formats,
    history,
    invalid,
    requests,
    schemas,
    shapes,
    stops,
    thinking,
    values,
    writing,
)
from pytest_abgate.suites.conformance.case import Case

BUILT_IN: dict[str, Callable[[Family], list[Case]]] = {
    "values": values.cases,
    "schemas": schemas.cases,
    "shapes": shapes.cases,
    "requests": requests.cases,
    "formats": formats.cases,
    "stops": stops.cases,
    "thinking": thinking.cases,
    "history": history.cases,
    "fields": fields.cases,
    "invalid": invalid.cases,
    "writing": writing.cases,
    "cuts": cuts.cases,
}
GIVE_WAY = BUILT_IN.keys() - {"values", "schemas", "shapes", "requests"}
"""The groups whose names were free in an earlier release. There, a user's case replaces ours of the same name."""
