"""What an engine learns from a model's configs, and tells a gateway."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

SMALL_LLAMA: dict[str, Any] = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "num_hidden_layers": 1,
    "rope_parameters": {"rope_type": "default", "rope_theta": 10000.0},
    "bos_token_id": None,
    "dtype": "float32",
}
"""The smallest config that the engines accept."""
_SAMPLING_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


def read_config(folder: Path, name: str) -> dict[str, Any]:
    """Read one of a model's JSON files. A model need not have them all."""
    return dict(json.loads((folder / name).read_bytes())) if (folder / name).exists() else {}


def _text_config(folder: Path) -> dict[str, Any]:
    """Read config.json. A multimodal model keeps the keys of its language model in a table of their own."""
    config = read_config(folder, "config.json")
    return dict(config.get("text_config") or {}) | {key: each for key, each in config.items() if each is not None}


def without_quantization(config: dict[str, Any]) -> dict[str, Any]:
    """Quantised weights need a GPU's kernels, and mean nothing to a frontend."""
    kept = {key: value for key, value in config.items() if key != "quantization_config"}
    return kept | {"text_config": without_quantization(kept["text_config"])} if kept.get("text_config") else kept


def _ids(value: Any) -> list[int]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, int)]


def end_ids(folder: Path) -> list[int]:
    """The tokens at which an engine stops by itself."""
    configs = (_text_config(folder), read_config(folder, "generation_config.json"))
    return list(dict.fromkeys(each for config in configs for each in _ids(config.get("eos_token_id"))))


def sampling_defaults(
    folder: Path, generation_config: str = "auto", overrides: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """The sampling settings that a model asks for where a request names none.

    The last two arguments are vLLM's flags `--generation-config` and `--override-generation-config`.
    """
    generation = {}
    if generation_config != "vllm":
        source = folder if generation_config == "auto" else Path(generation_config)
        generation = read_config(source, "generation_config.json")
    generation |= overrides
    return {key: generation[key] for key in _SAMPLING_DEFAULTS if generation.get(key) is not None}


def for_a_gateway(folder: Path, generation_config: str = "auto", overrides: Mapping[str, Any] = {}) -> dict[str, Any]:
    """The fields of `GetModelInfo` that vLLM's gRPC worker fills from the model's configs."""
    config, defaults = _text_config(folder), sampling_defaults(folder, generation_config, overrides)
    return {
        "model_type": config.get("model_type"),
        "architectures": config.get("architectures"),
        "vocab_size": config.get("vocab_size"),
        "eos_token_ids": _ids(config.get("eos_token_id")),
        "default_sampling_params_json": json.dumps(defaults) if defaults else "",
    }


def special_tokens(folder: Path) -> dict[str, str]:
    """The tokens that a chat template knows by name, such as `eos_token`."""
    config = read_config(folder, "tokenizer_config.json")
    tokens = {name: each for name, each in config.items() if name.endswith("_token") and isinstance(each, str | dict)}
    return {name: each if isinstance(each, str) else each["content"] for name, each in tokens.items()}


def chat_template_in(folder: Path) -> str | None:
    """The model's Jinja chat template. Of several, it is the one for tools."""
    if (folder / "chat_template.jinja").exists():
        return (folder / "chat_template.jinja").read_text(encoding="utf-8")
    config = read_config(folder, "chat_template.json") | read_config(folder, "tokenizer_config.json")
    given = config.get("chat_template")
    if isinstance(given, list):
        named = {each["name"]: each["template"] for each in given}
        given = named.get("tool_use") or named.get("default")
    return given if isinstance(given, str) else None


def context_length(folder: Path) -> int | None:
    """The most tokens that the model's config allows, if it says."""
    config = _text_config(folder)
    length = config.get("max_position_embeddings") or config.get("n_positions")
    return length if isinstance(length, int) else None
