"""What an engine learns from a model's configs, and tells a gateway."""

import json
from pathlib import Path
from typing import Any

_SAMPLING_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


def read_config(folder: Path, name: str) -> dict[str, Any]:
    """Read one of a model's JSON files. A model need not have them all."""
    return dict(json.loads((folder / name).read_bytes())) if (folder / name).exists() else {}


def _text_config(folder: Path) -> dict[str, Any]:
    """Read config.json. A multimodal model keeps the keys of its language model in a table of their own."""
    config = read_config(folder, "config.json")
    return dict(config.get("text_config") or {}) | {key: each for key, each in config.items() if each is not None}


def _ids(value: Any) -> list[int]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, int)]


def end_ids(folder: Path) -> list[int]:
    """The tokens at which an engine stops by itself."""
    configs = (_text_config(folder), read_config(folder, "generation_config.json"))
    return list(dict.fromkeys(each for config in configs for each in _ids(config.get("eos_token_id"))))


def for_a_gateway(folder: Path) -> dict[str, Any]:
    """The fields of `GetModelInfo` that vLLM's gRPC worker fills from the model's configs."""
    config, generation = _text_config(folder), read_config(folder, "generation_config.json")
    defaults = {key: generation[key] for key in _SAMPLING_DEFAULTS if generation.get(key) is not None}
    return {
        "model_type": config.get("model_type"),
        "architectures": config.get("architectures"),
        "vocab_size": config.get("vocab_size"),
        "eos_token_ids": _ids(config.get("eos_token_id")),
        "default_sampling_params_json": json.dumps(defaults) if defaults else "",
    }
