"""Compares the sampling settings that two engines got for one request."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pytest_abgate.diagnose.fault_type import FaultType
from pytest_abgate.records import Fault

SETTINGS_DIFFER = FaultType(
    "settings_differ",
    meaning="The engines got other sampling settings, stop tokens or grammar for one request",
    advice="the candidate's defaults for sampling",
    decides=False,
)
_ONLY_FOR_SAMPLING = ("top_p", "top_k", "min_p", "seed")
_AS_GOOD_AS_GREEDY = 0.01


def _with_effect(settings: Mapping[str, Any], end_ids: Collection[int]) -> dict[str, Any]:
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
    baseline: Mapping[str, Any], candidate: Mapping[str, Any], end_ids: Collection[int]
) -> Iterator[Fault]:
    """Yield a finding for each setting that differs, and that can change an output."""
    first, second = _with_effect(baseline, end_ids), _with_effect(candidate, end_ids)
    for name in {**first, **second}:
        if first.get(name) != second.get(name):
            was, now = (json.dumps(each[name])[:120] if name in each else "not set" for each in (first, second))
            detail = f"{name} is {was} on the baseline, and {now} on the candidate"
            yield Fault(name=SETTINGS_DIFFER.name, kind=f"{name} differs", detail=detail)
