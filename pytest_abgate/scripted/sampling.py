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
_LISTS = ("bad_words", "allowed_token_ids")
_VLLM_LOWEST_TEMPERATURE = 0.01
"""vLLM raises any temperature between 0 and this one to this one."""
_VLLM_GRAMMARS = ("json", "json_object", "regex", "grammar", "structural_tag", "choice")
_SGLANG_GRAMMARS = {"json": "json_schema", "regex": "regex", "grammar": "ebnf", "structural_tag": "structural_tag"}
_SGLANG_NAMES = {
    "max_tokens": "max_new_tokens",
    "min_tokens": "min_new_tokens",
    "seed": "sampling_seed",
    "stop": "stop_strs",
}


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
    for name in ("stop", "stop_token_ids", *_LISTS):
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


def _under_chat_s_names(request: Mapping[str, Any]) -> dict[str, Any]:
    limit = request.get("max_completion_tokens") or request.get("max_tokens") or request.get("max_output_tokens")
    given = {**request, "max_tokens": limit, "stop": request.get("stop") or request.get("stop_sequences")}
    return {name: value for name, value in given.items() if value is not None}


def of_request(request: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that a request names, which a faultless frontend passes on as they are."""
    return _settings(_under_chat_s_names(request).get)


def called_for(request: Mapping[str, Any], defaults: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The settings that a request and a model's defaults call for, and the names of those that the request gives.

    Stop strings are not among the names, since a frontend may look for them itself.
    """
    given = _under_chat_s_names(request)
    return _settings({**defaults, **given}.get), [name for name in (*_DEFAULTS, *_LISTS, "logit_bias") if name in given]


def of_grpc(message: Any) -> dict[str, Any]:
    """The settings that a vLLM worker uses, given the message that SMG sends it."""
    given = {field.name: value for field, value in message.ListFields()}
    if 0 < given.get("temperature", 0) < _VLLM_LOWEST_TEMPERATURE:
        given["temperature"] = _VLLM_LOWEST_TEMPERATURE
    grammar = None
    if kind := message.WhichOneof("constraint"):
        text = list(message.choice.choices) if kind == "choice" else given[kind]
        grammar = _grammar("json" if kind == "json_schema" else kind, text)
    return _settings(given.get, grammar=grammar)


def of_dynamo(request: Mapping[str, Any], room: int) -> dict[str, Any]:
    """The settings that Dynamo's frontend sends a worker. `room` is the number of tokens that the context has left."""
    given = {**request["sampling_options"], **request["stop_conditions"]}
    if (given.get("max_tokens") or 0) >= room:
        del given["max_tokens"]
    guided = given.get("guided_decoding") or {}
    grammar = next((_grammar(kind, guided[kind]) for kind in _VLLM_GRAMMARS if guided.get(kind)), None)
    return _settings(given.get, grammar=grammar)


def of_sglang(parameters: Any, room: int) -> dict[str, Any]:
    """The settings that SGLang's scheduler got. `room` is the number of tokens that the context has left."""
    given = {ours: getattr(parameters, theirs, None) for ours, theirs in _SGLANG_NAMES.items()}
    # SGLang writes a temperature of 0 as a top_k of 1, and no top_k as a very large one.
    if parameters.top_k == 1:
        given["temperature"] = 0.0
    given["top_k"] = parameters.top_k if 1 < parameters.top_k < 1 << 30 else None
    if given["max_tokens"] and given["max_tokens"] >= room:
        given["max_tokens"] = None
    texts = {ours: getattr(parameters, theirs, None) for ours, theirs in _SGLANG_GRAMMARS.items()}
    grammar = next((_grammar(kind, text) for kind, text in texts.items() if text), None)
    return _settings(lambda name: given.get(name, getattr(parameters, name, None)), grammar=grammar)


def of_vllm(parameters: Any, room: int) -> dict[str, Any]:
    """The settings that vLLM's frontend gave its engine. `room` is the number of tokens that the context has left."""
    asked = parameters.structured_outputs
    grammars = [_grammar(kind, getattr(asked, kind)) for kind in _VLLM_GRAMMARS if getattr(asked, kind, None)]
    settings = _settings(lambda name: getattr(parameters, name, None), grammar=grammars[0] if grammars else None)
    # vLLM fills the limit in where a request names none.
    if settings.get("max_tokens", 0) >= room:
        del settings["max_tokens"]
    return settings
