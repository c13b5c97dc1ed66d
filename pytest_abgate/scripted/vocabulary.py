"""The generated tokenizer: one token per byte, the family's markup, and the two that frame a turn."""

import re
from collections.abc import Iterable
from typing import Any

START, END = "<|im_start|>", "<|im_end|>"


class Vocabulary:
    def __init__(self, markup: Iterable[str]) -> None:
        self._added = {token: 256 + index for index, token in enumerate((END, START, *markup))}
        self._pieces = [bytes([byte]) for byte in range(256)] + [token.encode() for token in self._added]
        self._splitter = re.compile(f"({'|'.join(map(re.escape, sorted(self._added, key=len, reverse=True)))})")
        self.end = self._added[END]
        self.size = len(self._pieces)

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for part in self._splitter.split(text):
            ids += [self._added[part]] if part in self._added else part.encode(errors="replace")
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        return b"".join(map(self._pieces.__getitem__, ids)).decode(errors="replace")

    def tokenizer_json(self) -> dict[str, Any]:
        """The same vocabulary in the format of Hugging Face's `tokenizers`."""
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        return {
            "version": "1.0",
            # Markup is not special, or the frontends would strip it before their parsers saw it.
            "added_tokens": [
                {"id": number, "content": token, "special": token in (START, END), **flags}
                for token, number in self._added.items()
            ],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": _byte_alphabet(), "merges": []},
        }


def _byte_alphabet() -> dict[str, int]:
    """Byte-level BPE spells each byte as a visible character: itself if it is one, else the next from U+0100 on."""
    hidden = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
    return {chr(256 + hidden.index(byte) if byte in hidden else byte): byte for byte in range(256)}
