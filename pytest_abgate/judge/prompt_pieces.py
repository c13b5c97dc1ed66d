"""Cuts a decoded prompt into the pieces that a comparison works on, and tells which are the request's own text."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence

OWN_TEXT = "…"
"""What stands for a stretch of the request's own text."""
_WORD = re.compile(r"(?:\\u[0-9a-fA-F]{4}|&#?\w{2,8};|\w)+")
_PIECE = re.compile(rf"<[^<>\s]{{1,40}}>|{_WORD.pattern}|\s+|.", re.DOTALL)
_OBJECT_START = re.compile(r'\{\s*"')
_MOST_BROKEN_OBJECTS = 50
"""Each failed attempt to read an object can cost a pass over the whole prompt."""
_LITERALS = ("None", "null", "True", "true", "False", "false")
"""The words that a renderer makes up. They are never taken for the request's, even if it holds them too."""


def pieces_of(prompt: str) -> list[str]:
    """Split a prompt into whole JSON objects, tags, words, runs of space and single signs."""
    pieces: list[str] = []
    done = broken = 0
    for found in _OBJECT_START.finditer(prompt):
        if found.start() < done or broken > _MOST_BROKEN_OBJECTS:
            continue
        try:
            _, end = json.JSONDecoder().raw_decode(prompt, found.start())
        except (ValueError, RecursionError):
            broken += 1
        else:
            pieces += [*_PIECE.findall(prompt, done, found.start()), prompt[found.start() : end]]
            done = end
    return pieces + _PIECE.findall(prompt, done)


def is_json(piece: str) -> bool:
    return _OBJECT_START.match(piece) is not None


class OwnWords:
    """Tells which words of a prompt come from the request. Such a word is a whole text, or has its neighbour there."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._alone: set[str] = set()
        self._neighbours: set[tuple[str, str]] = set()
        for words in map(_WORD.findall, texts):
            if len(words) == 1:
                self._alone.update(words)
            self._neighbours.update(itertools.pairwise(words))

    def masked_key(self, key: str) -> str:
        """Return a JSON key as it is, unless the request chose it."""
        return OWN_TEXT if key in self._alone or not _WORD.fullmatch(key) else key

    def masked(self, pieces: Sequence[str], places: range) -> str:
        """Join these pieces, with each stretch of the request's own text as one ellipsis."""
        text = "".join(self._masked_piece(pieces, place) for place in places)
        return re.sub(rf"{OWN_TEXT}(?:[^\w<>{OWN_TEXT}]*{OWN_TEXT})*[.?!]*", OWN_TEXT, text)

    def _masked_piece(self, pieces: Sequence[str], place: int) -> str:
        piece = pieces[place]
        if is_json(piece):
            return f"{{{OWN_TEXT}}}"
        if piece in _LITERALS or not _WORD.fullmatch(piece):
            return piece
        previous = _first_word(pieces[index] for index in range(place - 1, -1, -1))
        following = _first_word(pieces[index] for index in range(place + 1, len(pieces)))
        is_own = piece in self._alone or not self._neighbours.isdisjoint({(previous, piece), (piece, following)})
        return OWN_TEXT if is_own else piece


def _first_word(pieces: Iterator[str]) -> str:
    return next((found[0] for found in map(_WORD.search, pieces) if found), "")
