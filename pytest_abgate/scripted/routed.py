"""The scripted model behind a router: as its classifier, and as a model that sometimes fails."""

import json
from collections.abc import Mapping
from typing import Any

from .agent import Settings
from .cue import Output
from .frontend import cue_of


def suffers(event: str, request: Mapping[str, Any], settings: Settings) -> bool:
    """Whether this request draws the named model's `errors` or `junk` event. A probe never does."""
    model = str(request.get("model"))
    if not (rate := settings.models.get(model, {}).get(event)):
        return False
    cue, step = cue_of(request)
    return cue is not None and settings.draw(cue, step, f"{model}/{event}") < rate


def classification(request: Mapping[str, Any], settings: Settings) -> Output | None:
    """Answer Switchyard's question of how likely the weak model is to cope. Any other request gives None."""
    schema = (request.get("response_format") or {}).get("json_schema") or {}
    if schema.get("name") != "CapabilityClassifierDecision":
        return None
    if suffers("junk", request, settings):
        return Output(text="It depends.")
    cue, _ = cue_of(request)
    chance = settings.chance_of_the_weak_model(cue) if cue else 0.0
    verdict = {"crux": "Scripted.", "primary_rule": "SUP-1", "capability_boundary": "supported", "p_solve": chance}
    return Output(text=json.dumps(verdict))
