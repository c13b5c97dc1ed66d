"""A model's small files, which are its tokenizer, chat template and configs: finding them, and keeping them."""

import functools
import json
import os
import re
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.files import write_atomically
from pytest_abgate.host.places import cache_dir
from pytest_abgate.legs.schema import Arm
from pytest_abgate.models import hub, weights
from pytest_abgate.records import slug
from pytest_abgate.scripted import o200k
from pytest_abgate.scripted.card import CARD_FILE
from pytest_abgate.scripted.folder import PLUGIN, plugin_files
from pytest_abgate.scripted.model_facts import read_config, without_quantization
from pytest_abgate.scripted.vocabulary import TIKTOKEN_FILE, RealVocabulary, Vocabulary, vocabulary_in

_DATA = (".json", ".jinja", ".txt", ".model", ".tiktoken")
_CODE = ".py"
_ABOUT_WEIGHTS = (".index.json", "quant_config.json", "quantize_config.json")
_LARGEST_FILE = 64 << 20
_NOT_FOR_FRONTENDS = (PLUGIN, "original", "metal", "onnx")
"""Our own plugin, and other formats of the same model."""

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_FRESH_SECONDS = 3600
"""How long fetched files are used before the hub is asked again. Every command and every pytest worker needs them."""


def trusts_code(arm: Arm) -> bool:
    """Whether the arm lets its engine run the code that comes with a model."""
    return bool({"--trust-remote-code", "--trust_remote_code"} & set(arm.engine_args))


def _is_small_file(name: str, size: int) -> bool:
    """Whether this path within a model's folder is its tokenizer, chat template or config, or code that they come with.

    Frontends also read from subfolders, such as DeepSeek's `encoding/` and transformers' `additional_chat_templates/`.
    """
    *folders, _ = name.split("/")
    if len(folders) > 1 or any(folder.startswith(".") or folder in _NOT_FOR_FRONTENDS for folder in folders):
        return False
    return name.endswith((*_DATA, _CODE)) and not name.endswith(_ABOUT_WEIGHTS) and size <= _LARGEST_FILE


def needs_trust(name: str) -> bool:
    """Whether this is code that transformers may run. What lies in a subfolder, frontends read only as data."""
    return name.endswith(_CODE) and "/" not in name


def _small_paths(folder: Path) -> dict[str, Path]:
    paths = {str(path.relative_to(folder)): path for path in sorted([*folder.glob("*"), *folder.glob("*/*")])}
    return {name: path for name, path in paths.items() if path.is_file() and _is_small_file(name, path.stat().st_size)}


def small_files(folder: Path) -> dict[str, bytes]:
    """Read the tokenizer, the chat template and the configs, with any code that they come with."""
    return {name: path.read_bytes() for name, path in _small_paths(folder).items()}


def write_playback_folder(kept: Path, arm: Arm, folder: Path) -> None:
    """Make the folder that an arm's frontend loads, from the files that a recording keeps.

    A recording may come from anywhere. So its code is left out unless the arm trusts remote code, its links are not
    followed, and the plugin is always our own.
    """
    folder.mkdir()
    for name, path in _small_paths(kept).items():
        if path.resolve() == kept.resolve() / name and (trusts_code(arm) or not needs_trust(name)):
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, folder / name)
    texts = plugin_files()
    config = without_quantization(read_config(folder, "config.json"))
    texts["config.json"] = json.dumps(config)
    if (card := read_config(folder, CARD_FILE)) and arm.template_text:
        texts[CARD_FILE] = json.dumps(card | {"template": arm.template_text, "template_is_ours": False})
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
        return vocabulary_in(kept)
    except Exception as error:  # The tokenizers library raises the bare class.
        raise ValueError(f"{kept} holds no readable tokenizer.json or tiktoken.model: {error}") from None


def token_names(folder: Path) -> object:
    """Return a value that is equal for two models exactly if each id means the same token in both."""
    if (folder / "tokenizer.json").exists():
        return RealVocabulary(folder / "tokenizer.json").ids_by_token()
    return [path.read_bytes() for path in (folder / TIKTOKEN_FILE, folder / "tokenizer.model") if path.exists()]


class RealFiles(NamedTuple):
    """The folder of a model's small files, or else why the hub did not give them."""

    folder: Path | None = None
    problem: str | None = None


def real_files(arm: Arm) -> RealFiles:
    if arm.script.tokenizer == "generated":
        return RealFiles()
    if folder := weights.tokenizer_folder(arm):
        return RealFiles(folder)
    if not _HUB_ID.fullmatch(arm.model):
        return RealFiles()
    return _fetched(arm.model, weights.revision_of(arm), cache_dir() / "hub")


@functools.cache
def _fetched(model: str, revision: str | None, cache: Path) -> RealFiles:
    """Fetch the small files. They get a cache of their own, where no run could take them for a whole model."""
    note = cache / "fetched" / slug(f"{model}@{revision or ''}")
    earlier = cache / note.read_text(encoding="utf-8") if note.exists() else None
    if earlier and not earlier.is_dir():
        earlier = None
    if weights.is_offline(os.environ) or (earlier and time.time() - note.stat().st_mtime < _FRESH_SECONDS):
        return RealFiles(earlier)
    try:
        sizes = hub.list_files(model, revision)
        folder = hub.fetch(model, [name for name in sizes if _is_small_file(name, sizes[name])], str(cache), revision)
        write_atomically(note, str(folder.relative_to(cache)).encode())
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        return RealFiles(earlier, None if earlier else f"the hub did not give {model} ({hub.first_line(error)})")
    return RealFiles(folder)
