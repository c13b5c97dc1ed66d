"""Holds the sampling settings that an engine got against the request, and against those of the other arm's engine."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from pytest_abgate.judge.fault_type import FaultType
from pytest_abgate.records import Fault, Request

SETTINGS_DIFFER = FaultType(
    "settings_differ",
    meaning="An engine got other sampling settings, stop tokens or grammar than the request or the other arm has",
    advice="the candidate's defaults for sampling",
    decides=False,
)
_ONLY_FOR_SAMPLING = ("top_p", "top_k", "min_p", "seed")
_AS_GOOD_AS_GREEDY = 0.01
_OF_EACH_REQUEST = ("seed", "max_tokens")
"""The numbers that a harness changes from one request to the next, so that a kind cannot name them."""


class CalledFor(NamedTuple):
    """The settings that a request and the model's own defaults call for."""

    settings: dict[str, Any]
    named: Collection[str]
    """The settings that the request names itself. Any other value for one of these is a fault."""


def with_effect(settings: Mapping[str, Any], end_ids: Collection[int]) -> dict[str, Any]:
    """Leave out what cannot change an output: the sampler's settings at temperature 0, and the model's own ends."""
    is_greedy = settings.get("temperature") == 0
    kept = {name: value for name, value in settings.items() if not (is_greedy and name in _ONLY_FOR_SAMPLING)}
    # Only vLLM raises so low a temperature, and the outputs are as good as greedy either way.
    if 0 < kept.get("temperature", 0) < _AS_GOOD_AS_GREEDY:
        kept["temperature"] = _AS_GOOD_AS_GREEDY
    if stops := [each for each in kept.pop("stop_token_ids", ()) if each not in end_ids]:
        kept["stop_token_ids"] = stops
    return kept


def settings_changes(
    expected: Mapping[str, Any], got: Mapping[str, Any], names: Collection[str] | None = None
) -> Iterator[Fault]:
    """Yield a finding for each setting that differs, or only for those with these `names`."""
    has_another_sampler = (expected.get("temperature") == 0) != (got.get("temperature") == 0)
    for name in {**expected, **got}:
        is_compared = (names is None or name in names) and not (has_another_sampler and name in _ONLY_FOR_SAMPLING)
        if is_compared and expected.get(name) != got.get(name):
            was, now = (json.dumps(each[name])[:120] if name in each else "not set" for each in (expected, got))
            kind = f"{name} differs ({_how(name, expected.get(name), got.get(name))})"
            detail = f"{name} is {now}, not {was if name in expected else 'left unset'}"
            yield Fault(name=SETTINGS_DIFFER.name, kind=kind, detail=detail, part="settings", field=name)


def _how(name: str, was: Any, now: Any) -> str:
    if now is None:
        return "it is not set"
    if not isinstance(now, int | float) or name in _OF_EACH_REQUEST:
        return "it is added" if was is None else "it has another value"
    return f"it is {now:g}"


def asks_for_a_grammar(request: Request) -> str | None:
    """Name what a grammar has to enforce in the answer to this request, or return None if it needs none."""
    if request.forces_a_call:
        return "a forced call"
    if request.grammar_field:
        return f"the field {request.grammar_field}"
    return "structured output" if request.has_format else None


def missing_grammar(wanted: str, seen: str) -> Fault:
    """A real model would be free to write anything else, so the right reply would only be luck."""
    kind = f"no grammar enforced {wanted}"
    return Fault(name="ignored_control", kind=kind, detail=f"{kind}: {seen}", part="settings", field="grammar")
