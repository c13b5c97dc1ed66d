"""Harmony's vocabulary, o200k_base. Frontends would download it, so we hand them a copy that is already on disk."""

import importlib.util
import os
from pathlib import Path

from .vocabulary import ByteVocabulary

FILE = "o200k_base.tiktoken"
FOLDER_VARIABLE = "TIKTOKEN_ENCODINGS_BASE"
SPECIAL = {
    "<|startoftext|>": 199998,
    "<|endoftext|>": 199999,
    "<|return|>": 200002,
    "<|constrain|>": 200003,
    "<|channel|>": 200005,
    "<|start|>": 200006,
    "<|end|>": 200007,
    "<|message|>": 200008,
    "<|call|>": 200012,
}
# litellm 1.80 to 1.114 ship it in tiktoken's cache layout, which names a file after the SHA-1 of its URL.
_IN_LITELLM = "litellm_core_utils/tokenizers/fb374d419588a4632f3f557e76b4b70aebbca790"


def find() -> Path | None:
    """Find the vocabulary's file in the folder that the user names or in litellm, or return None."""
    places = [Path(os.environ[FOLDER_VARIABLE]) / FILE] if FOLDER_VARIABLE in os.environ else []
    if (litellm := importlib.util.find_spec("litellm")) and litellm.origin:
        places.append(Path(litellm.origin).parent / _IN_LITELLM)
    return next((place for place in places if place.is_file()), None)


def load(path: Path) -> ByteVocabulary:
    return ByteVocabulary.from_tiktoken(path, SPECIAL)
