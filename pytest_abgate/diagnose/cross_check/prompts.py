"""Names each difference between two decoded prompts, so that equal differences in other turns get the same name."""

import datetime
import hashlib
import html
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from pytest_abgate.diagnose.fault_type import FaultType
from pytest_abgate.records import Fault

PROMPT_CHANGED = FaultType(
    "prompt_changed",
    meaning="The engines got different prompt ids for the same request",
    advice="the candidate's chat template and tokenizer",
)
_ESCAPE = r"\\u[0-9a-fA-F]{4}|&#?\w{2,8};"
_TAG = re.compile(r"<[^<>\s]{1,40}>")
_WORD = re.compile(rf"(?:{_ESCAPE}|\w)+")
_PIECE = re.compile(rf"{_TAG.pattern}|{_WORD.pattern}|\s+|.", re.DOTALL)
_LITERALS = ("None", "null", "True", "true", "False", "false")
"""The words that a renderer makes up. They stay in a kind even if the request holds them too."""
_OWN_TEXT = "…"
_CONTEXT, _LONGEST_QUOTE, _LONGEST_KIND = 6, 120, 100


def without_dates(prompt: str, day: datetime.date, formats: Collection[str]) -> str:
    """Blank out the day on which a prompt was rendered. The days around it allow for a frontend's time zone."""
    for offset, form in itertools.product((0, -1, 1), formats):
        prompt = prompt.replace((day + datetime.timedelta(days=offset)).strftime(form), "(the date)")
    return prompt


def prompt_changes(baseline: str, candidate: str, own_texts: Iterable[str]) -> list[Fault]:
    """Describe the first difference of each kind. `own_texts` are the request's, which no kind repeats."""
    from rapidfuzz.distance import Levenshtein  # Only a cross-check needs it, and every command would import it.

    before, after = _PIECE.findall(baseline), _PIECE.findall(candidate)
    own = _OwnWords(own_texts)
    changes: dict[str, Fault] = {}
    edits = Levenshtein.opcodes(before, after, score_hint=32)
    for is_equal, run in itertools.groupby(edits, key=lambda edit: edit.tag == "equal"):
        if is_equal:
            continue
        group = list(run)
        old, new = range(group[0].src_start, group[-1].src_end), range(group[0].dest_start, group[-1].dest_end)
        kind = _kind(before, old, after, new, own)
        if kind not in changes:
            detail = f"the baseline's engine got {_quote(before, old)}, and the candidate's {_quote(after, new)}"
            changes[kind] = Fault(name=PROMPT_CHANGED.name, kind=kind, detail=detail)
    return list(changes.values())


class _OwnWords:
    """Tells which words of a prompt come from the request. Such a word is a whole text, or has its neighbour there."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._alone: set[str] = set()
        self._neighbours: set[tuple[str, str]] = set()
        for words in map(_WORD.findall, texts):
            self._alone.update(words if len(words) == 1 else ())
            self._neighbours.update(itertools.pairwise(words))

    def has(self, pieces: Sequence[str], place: int) -> bool:
        word = pieces[place]
        if word in _LITERALS or not _WORD.fullmatch(word):
            return False
        previous = _first_word(pieces[index] for index in range(place - 1, -1, -1))
        following = _first_word(pieces[index] for index in range(place + 1, len(pieces)))
        return word in self._alone or not self._neighbours.isdisjoint({(previous, word), (word, following)})

    def masked(self, pieces: Sequence[str], places: range) -> str:
        """Join these pieces, with each stretch of the request's own text as one ellipsis."""
        text = "".join(_OWN_TEXT if self.has(pieces, place) else pieces[place] for place in places)
        return re.sub(rf"{_OWN_TEXT}(?:[^\w<>{_OWN_TEXT}]*{_OWN_TEXT})*[.?!]*", _OWN_TEXT, text)


def _first_word(pieces: Iterator[str]) -> str:
    return next((found[0] for found in map(_WORD.search, pieces) if found), "")


def _kind(before: Sequence[str], old: range, after: Sequence[str], new: range, own: _OwnWords) -> str:
    old_text, new_text = "".join(before[old.start : old.stop]), "".join(after[new.start : new.stop])
    if _unescaped(old_text) == _unescaped(new_text):
        return "characters of the request are escaped" if len(new_text) > len(old_text) else "escapes are left out"
    removed, added = _shown(own.masked(before, old)), _shown(own.masked(after, new))
    change = f"{removed} became {added}"
    if not old or not new:
        change = f"{added} is added" if new else f"{removed} is missing"
    if old.start == 0:
        return f"{change} at the start"
    return f"{change} after {_shown(own.masked(before, range(old.start - 1, old.start)))}"


def _unescaped(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        return str(json.loads(f'"{found[0]}"'))

    return html.unescape(re.sub(r"(\\u[0-9a-fA-F]{4})+", character, text))


def _shown(text: str) -> str:
    """Quote a part of a kind. A long one gets a hash, so that it stays apart from others that start alike."""
    quoted = json.dumps(text[:_LONGEST_KIND], ensure_ascii=False)
    if len(text) <= _LONGEST_KIND:
        return quoted
    return f"{quoted} and more ({hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]})"


def _quote(pieces: Sequence[str], places: range) -> str:
    """Quote a difference with a few pieces of the prompt around it."""
    start = "".join(pieces[max(places.start - _CONTEXT, 0) : places.start])[-_LONGEST_QUOTE:]
    rest = "".join(pieces[places.start : places.stop + _CONTEXT])
    ellipsis = "…" if len(rest) > _LONGEST_QUOTE else ""
    return json.dumps(start + rest[:_LONGEST_QUOTE], ensure_ascii=False) + ellipsis
