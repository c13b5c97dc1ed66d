"""A model's small files: which of them a recording keeps, and the folder that frontends load in a cross-check."""

import base64
import json
import shutil
from pathlib import Path

from pytest_abgate.legs.schema import Arm
from pytest_abgate.scripted import o200k
from pytest_abgate.scripted.folder import plugin_files
from pytest_abgate.scripted.model import CARD_FILE
from pytest_abgate.scripted.model_facts import read_config
from pytest_abgate.scripted.vocabulary import ByteVocabulary, RealVocabulary, Vocabulary

_DATA = (".json", ".jinja", ".txt", ".model", ".tiktoken")
_CODE = ".py"
_ABOUT_WEIGHTS = (".index.json", "quant_config.json", "quantize_config.json")
_LARGEST_FILE = 64 << 20


def small_files(folder: Path) -> dict[str, bytes]:
    """Read the tokenizer, the chat template and the configs, with any code that they come with."""
    return {
        path.name: path.read_bytes()
        for path in sorted(folder.iterdir())
        if path.suffix in (*_DATA, _CODE)
        and not path.name.endswith(_ABOUT_WEIGHTS)
        and path.is_file()
        and path.stat().st_size <= _LARGEST_FILE
    }


def write_playback_folder(kept: Path, arm: Arm, folder: Path) -> None:
    """Make the folder that an arm's frontend loads, from the files that a recording keeps.

    A recording may come from anywhere. So its code is left out unless the arm trusts remote code, its links are not
    followed, and the plugin is always our own.
    """
    suffixes = (*_DATA, _CODE) if {"--trust-remote-code", "--trust_remote_code"} & set(arm.engine_args) else _DATA
    folder.mkdir()
    for path in kept.iterdir():
        if path.suffix in suffixes and path.is_file() and not path.is_symlink():
            shutil.copyfile(path, folder / path.name)
    texts = plugin_files()
    config = read_config(folder, "config.json")
    for table in (config, config.get("text_config") or {}):
        # Quantised weights need a GPU's kernels, and mean nothing to a frontend.
        table.pop("quantization_config", None)
    texts["config.json"] = json.dumps(config)
    if (card := read_config(folder, CARD_FILE)) and arm.template_text:
        texts[CARD_FILE] = json.dumps(card | {"template": arm.template_text})
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    if config.get("model_type") == "gpt_oss" and (vocabulary := o200k.find()):
        shutil.copyfile(vocabulary, folder / o200k.FILE)


def is_scripted(kept: Path) -> bool:
    """Whether these are the files of the scripted model."""
    return (kept / CARD_FILE).exists()


def vocabulary_of(kept: Path) -> Vocabulary:
    """Load a model's vocabulary without any of its code. Raises `ValueError` if that cannot be done."""
    try:
        if (kept / "tokenizer.json").exists() or not (kept / "tiktoken.model").exists():
            return RealVocabulary(kept / "tokenizer.json")
        pieces = [base64.b64decode(line.split()[0]) for line in (kept / "tiktoken.model").read_bytes().splitlines()]
        added = read_config(kept, "tokenizer_config.json")["added_tokens_decoder"]
        return ByteVocabulary({token["content"]: int(number) for number, token in added.items()}, pieces)
    except Exception as error:  # The tokenizers library raises the bare class.
        raise ValueError(f"{kept} holds no readable tokenizer.json or tiktoken.model: {error}") from None
