"""An engine's sampling settings in one form, whichever way they reached it. A setting at its default is left out."""

import contextlib
import json
from collections.abc import Callable, Mapping
from typing import Any

_DEFAULTS = {
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "repetition_penalty": 1.0,
    "seed": None,
    "max_tokens": None,
    "min_tokens": 0,
    "ignore_eos": False,
}
_VLLM_GRAMMARS = ("json", "json_object", "regex", "grammar", "structural_tag", "choice")


def _settings(read: Callable[[str], Any], **others: Any) -> dict[str, Any]:
    """Collect the settings that `read` gives by name, or as None where they are not set."""
    settings = {name: value for name, value in others.items() if value}
    for name, default in _DEFAULTS.items():
        # gRPC carries single precision.
        value = round(read(name), 5) if isinstance(read(name), float) else read(name)
        if value not in (None, default):
            settings[name] = value
    if settings.get("top_k") == -1:
        del settings["top_k"]
    for name in ("stop", "stop_token_ids"):
        if values := read(name):
            settings[name] = sorted({values} if isinstance(values, str) else set(values))
    if bias := read("logit_bias"):
        settings["logit_bias"] = {str(token): round(bias[token], 5) for token in bias}
    return settings


def _grammar(kind: str, text: Any) -> dict[str, Any]:
    if kind in ("json", "structural_tag") and isinstance(text, str):
        with contextlib.suppress(ValueError):
            return {kind: json.loads(text)}
    return {kind: text}


def of_request(request: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a request names, which a faultless frontend passes on as they are."""
    limit = request.get("max_completion_tokens") or request.get("max_tokens")
    return _settings({**request, "max_tokens": limit}.get)


def of_grpc(message: Any) -> dict[str, Any]:
    """The settings in the message that SMG sends a vLLM worker."""
    given = {field.name: value for field, value in message.ListFields()}
    grammar = None
    if kind := message.WhichOneof("constraint"):
        text = list(message.choice.choices) if kind == "choice" else given[kind]
        grammar = _grammar("json" if kind == "json_schema" else kind, text)
    return _settings(given.get, grammar=grammar)


def of_vllm(parameters: Any, room: int) -> dict[str, Any]:
    """The settings that vLLM's frontend gave its engine. `room` is the number of tokens that the context has left."""
    asked = parameters.structured_outputs
    grammars = [_grammar(kind, getattr(asked, kind)) for kind in _VLLM_GRAMMARS if getattr(asked, kind, None)]
    settings = _settings(lambda name: getattr(parameters, name, None), grammar=grammars[0] if grammars else None)
    # vLLM fills the limit in where a request names none.
    if settings.get("max_tokens", 0) >= room:
        del settings["max_tokens"]
    return settings
