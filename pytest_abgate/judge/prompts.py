"""The prompt diff. It names each difference between two decoded prompts, so that equal differences group together."""

import datetime
import functools
import hashlib
import html
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_abgate.json_text import loads_clipped
from pytest_abgate.judge.arguments import describe_change
from pytest_abgate.judge.fault_type import FaultType
from pytest_abgate.records import EngineInput, Fault

_OWN_TEXT = "…"
"""What stands for a stretch of the request's own text."""
_WORD = re.compile(r"(?:\\u[0-9a-fA-F]{4}|&#?\w{2,8};|\w)+")
_PIECE = re.compile(rf"<[^<>\s]{{1,40}}>|{_WORD.pattern}|\s+|.", re.DOTALL)
_OBJECT_START = re.compile(r'\{\s*"')
_MOST_BROKEN_OBJECTS = 50
"""Each failed attempt to read an object can cost a pass over the whole prompt."""
_LITERALS = ("None", "null", "True", "true", "False", "false")
"""The words that a renderer makes up. They are never taken for the request's, even if it holds them too."""

_BORDER = re.compile(r"<[^<>\s]+>|[^\S\n]*\n\s*")
"""A piece that ends a line: a tag, or space that holds a line break."""
_FEWEST_PIECES = 8
"""A shorter text that is missing in one place and added in another is two differences."""

PROMPT_CHANGED = FaultType(
    "prompt_changed",
    meaning="The engines got different prompt ids for the same request",
    advice="how the candidate turns a request into a prompt",
)
TEXT_IS_MISSING = "text of the request is missing from the prompt"
_CONTEXT, _LONGEST_QUOTE, _LONGEST_KIND = 6, 120, 100
_AMOUNTS = {30: "a few words", 1000: "up to 1,000 characters"}
"""How much of the request's text a change may touch, by its most characters. Accepting a little accepts no more."""
_MARKUP = re.compile(r"<[^<>\s]+>|\s+|system|developer|user|assistant|tool")
_NO_TEXTS = ("", "true", "false", "null")
_TEMPLATE_HINTS: dict[tuple[bool | None, bool | None], str] = {
    (True, False): "; the baseline's prompt is the chat template's own rendering",
    (False, True): "; the candidate's prompt is the chat template's own rendering",
    (False, False): "; neither prompt is the chat template's own rendering",
}

_STYLES = {'": ': "a space after each colon", "\n": "line breaks", "\\u": "escapes for characters"}
"""The ways of writing JSON that renderers differ in, each by the text that shows it."""


def _pieces_of(prompt: str) -> list[str]:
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


def _is_json(piece: str) -> bool:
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
        return _OWN_TEXT if key in self._alone or not _WORD.fullmatch(key) else key

    def masked(self, pieces: Sequence[str], places: range) -> str:
        """Join these pieces, with each stretch of the request's own text as one ellipsis."""
        text = "".join(self._masked_piece(pieces, place) for place in places)
        return re.sub(rf"{_OWN_TEXT}(?:[^\w<>{_OWN_TEXT}]*{_OWN_TEXT})*[.?!]*", _OWN_TEXT, text)

    def _masked_piece(self, pieces: Sequence[str], place: int) -> str:
        piece = pieces[place]
        if _is_json(piece):
            return f"{{{_OWN_TEXT}}}"
        if piece in _LITERALS or not _WORD.fullmatch(piece):
            return piece
        previous = _first_word(pieces[index] for index in range(place - 1, -1, -1))
        following = _first_word(pieces[index] for index in range(place + 1, len(pieces)))
        is_own = piece in self._alone or not self._neighbours.isdisjoint({(previous, piece), (piece, following)})
        return _OWN_TEXT if is_own else piece


def _first_word(pieces: Iterator[str]) -> str:
    return next((found[0] for found in map(_WORD.search, pieces) if found), "")


@dataclass(frozen=True)
class Move:
    """The places of one part among the baseline's pieces and among the candidate's. It may have changed too."""

    old: range
    new: range
    first_line: range


@dataclass(frozen=True)
class _Line:
    places: range
    text: str


def _moves(before: Sequence[str], after: Sequence[str]) -> Iterator[Move]:
    """Pair each run of missing lines with a run that is added elsewhere, from their first common line to their last.

    A part that only stands in another place is then one difference, and not hundreds.
    """
    from rapidfuzz.distance import Indel  # Only a cross-check needs it, and every command would import it.

    old_lines, new_lines = _lines(before), _lines(after)
    edits = list(Indel.opcodes([line.text for line in old_lines], [line.text for line in new_lines]))
    added = [new_lines[each.dest_start : each.dest_end] for each in edits if each.tag == "insert"]
    run_of = {line.text: number for number, run in enumerate(added) for line in run}
    for missing in (old_lines[each.src_start : each.src_end] for each in edits if each.tag == "delete"):
        number = next((run_of[line.text] for line in missing if line.text in run_of), None)
        if number is not None:
            old, new = _also_in(missing, added[number]), _also_in(added[number], missing)
            added[number] = []  # A run is the other end of one move only.
            if old and min(len(_span(old)), len(_span(new))) >= _FEWEST_PIECES:
                yield Move(_span(old), _span(new), first_line=old[0].places)


def _without_parts(pieces: Sequence[str], parts: Sequence[range]) -> list[str]:
    """Take these parts out, each with the space that set it off from its neighbour."""
    taken: set[int] = set()
    for part in parts:
        taken.update(part)
        if part.stop < len(pieces) and pieces[part.stop].isspace():
            taken.add(part.stop)
        elif part.start > 0 and pieces[part.start - 1].isspace():
            taken.add(part.start - 1)
    return [piece for place, piece in enumerate(pieces) if place not in taken]


def _lines(pieces: Sequence[str]) -> list[_Line]:
    borders = [place for place, piece in enumerate(pieces) if _BORDER.fullmatch(piece)]
    spans = (range(start + 1, stop) for start, stop in itertools.pairwise([-1, *borders, len(pieces)]))
    return [_Line(span, "".join(pieces[span.start : span.stop])) for span in spans if span]


def _also_in(lines: Sequence[_Line], others: Sequence[_Line]) -> list[_Line]:
    texts = {line.text for line in others}
    return [line for line in lines if line.text in texts]


def _span(lines: Sequence[_Line]) -> range:
    return range(lines[0].places.start, lines[-1].places.stop)


class PromptChange(NamedTuple):
    """One difference between two prompts."""

    fault: Fault
    loses_text: bool
    """Whether it loses or alters text of the request, which the baseline's prompt has."""


def date_formats(templates: Iterable[str]) -> list[str]:
    """The formats in which these chat templates, or harmony's renderers, write the current date."""
    called = re.findall(r"""strftime_now\(\s*["']([^"']+)["']""", "\n".join(templates))
    return sorted({"Current date: %Y-%m-%d", *called}, key=len, reverse=True)


def without_dates(prompt: str, day: datetime.date, formats: Collection[str]) -> str:
    """Blank out the day on which a prompt was rendered. The days around it allow for a frontend's time zone."""
    for offset, form in itertools.product((0, -1, 1), formats):
        prompt = prompt.replace((day + datetime.timedelta(days=offset)).strftime(form), "(the date)")
    return prompt


def prompt_differences(baseline: EngineInput, candidate: EngineInput) -> list[PromptChange]:
    """Name each difference between the prompts that two engines got."""
    if baseline.prompt is None or candidate.prompt is None:
        return []
    if baseline.prompt == candidate.prompt:
        if not (baseline.prompt_ids and candidate.prompt_ids) or baseline.prompt_ids == candidate.prompt_ids:
            return []
        kind = "the same text has other token ids"
        detail = (
            f"the baseline's engine got the tokens {baseline.prompt_ids}, and the candidate's {candidate.prompt_ids}"
        )
        return [PromptChange(Fault(name=PROMPT_CHANGED.name, kind=kind, detail=detail, part="prompt"), False)]
    hint = _TEMPLATE_HINTS.get((baseline.matches_template, candidate.matches_template), "")
    return [
        change._replace(fault=change.fault.model_copy(update={"detail": change.fault.detail + hint}))
        for change in prompt_changes(baseline.prompt, candidate.prompt, candidate.own_texts)
    ]


def holds(prompt: str, text: str) -> bool:
    """Whether a prompt holds a text of the request. A template may write it as JSON."""
    return text in prompt or json.dumps(text, ensure_ascii=False)[1:-1] in prompt


@functools.lru_cache(maxsize=16)
def prompt_changes(baseline: str, candidate: str, own_texts: tuple[str, ...]) -> list[PromptChange]:
    """Describe the first difference of each kind. `own_texts` are the request's, which no kind repeats.

    The result is cached, since a turn's whole and streamed readings have the same prompts.
    """
    before, after, own = _pieces_of(baseline), _pieces_of(candidate), OwnWords(own_texts)
    texts = (text.strip() for text in own_texts if text.strip() not in _NO_TEXTS)
    has_lost_text = any(holds(baseline, text) and not holds(candidate, text) for text in texts)
    moved = list(_moves(before, after))
    rest = _without_parts(before, [move.old for move in moved]), _without_parts(after, [move.new for move in moved])
    parts = [(before[move.old.start : move.old.stop], after[move.new.start : move.new.stop]) for move in moved]
    edits = [each for pair in (rest, *parts) for old, new in _edits(*pair) for each in _changes(*pair, old, new, own)]
    if moved:
        # A part takes the tags of its turn along, or leaves them behind. That is one change, and not several.
        others = [edit for edit in edits if not edit.is_only_markup]
        remark = " (with the markup around it)" if len(others) < len(edits) else ""
        edits = [*(_move(move, before, after, own, remark) for move in moved), *others]
    if _is_rearranged(before, after, edits):
        edits = [_as_one(edits)]
    changes: dict[str, PromptChange] = {}
    for edit in edits:
        loses_text = has_lost_text and edit.touches_the_request
        detail = f"{TEXT_IS_MISSING}: {edit.detail}" if loses_text else edit.detail
        fault = Fault(name=PROMPT_CHANGED.name, kind=edit.kind, detail=detail, part="prompt")
        changes.setdefault(edit.kind, PromptChange(fault, loses_text))
    return list(changes.values())


class _Edit(NamedTuple):
    kind: str
    detail: str
    touches_the_request: bool = False
    is_only_markup: bool = False
    """Whether it changes nothing but tags, spacing and the names of roles."""


def _is_rearranged(before: Sequence[str], after: Sequence[str], edits: Sequence[_Edit]) -> bool:
    """Whether the prompts have the same words, and a text or a role stands elsewhere. Several edits are then one."""
    words = [Counter(piece for piece in side if not _MARKUP.fullmatch(piece)) for side in (before, after)]
    has_moved = any(not edit.is_only_markup or "system" in edit.kind for edit in edits)
    return len({edit.kind for edit in edits}) > 1 and words[0] == words[1] and has_moved


def _as_one(edits: Sequence[_Edit]) -> _Edit:
    first, *others = dict.fromkeys(edit.kind for edit in edits)
    digest = hashlib.sha256("".join(others).encode(errors="replace")).hexdigest()[:8]
    return _Edit(f"{first} (with more changes that only rearrange the prompt, {digest})", edits[0].detail)


def _move(move: Move, before: Sequence[str], after: Sequence[str], own: OwnWords, remark: str) -> _Edit:
    kind = f"the part that starts with {_shown(own.masked(before, move.first_line).strip())} is moved{remark}"
    return _Edit(kind, _detail(before, move.old, after, move.new))


def _edits(before: Sequence[str], after: Sequence[str]) -> Iterator[tuple[range, range]]:
    """Yield each place where some of the baseline's pieces became some of the candidate's."""
    from rapidfuzz.distance import Levenshtein  # Only a cross-check needs it, and every command would import it.

    edits = Levenshtein.opcodes(before, after, score_hint=32)
    for is_equal, run in itertools.groupby(edits, key=lambda edit: edit.tag == "equal"):
        if not is_equal:
            group = list(run)
            yield range(group[0].src_start, group[-1].src_end), range(group[0].dest_start, group[-1].dest_end)


def _changes(before: Sequence[str], after: Sequence[str], old: range, new: range, own: OwnWords) -> Iterator[_Edit]:
    """Describe one place, where the pieces `old` became the pieces `new`."""
    if len(old) == len(new) == 1 and _is_json(before[old.start]) and _is_json(after[new.start]):
        changes = _json_changes(before[old.start], after[new.start], own)
        yield from (_Edit(kind, detail, touches_the_request=True) for kind, detail in changes)
        return
    kind, pieces = _kind(before, old, after, new, own), [*before[old.start : old.stop], *after[new.start : new.stop]]
    is_own = [_OWN_TEXT in own.masked(side, places) for side, places in ((before, old), (after, new))]
    if any(is_own) and _unescaped("".join(pieces[: len(old)])) != _unescaped("".join(pieces[len(old) :])):
        size = max(sum(map(len, side)) for side in (pieces[: len(old)], pieces[len(old) :]))
        kind += f" ({next((words for most, words in _AMOUNTS.items() if size <= most), 'over 1,000 characters')})"
    is_only_markup = all(map(_MARKUP.fullmatch, pieces))
    yield _Edit(kind, _detail(before, old, after, new), bool(old) and not is_only_markup, is_only_markup)


def _detail(before: Sequence[str], old: range, after: Sequence[str], new: range) -> str:
    return f"the baseline's engine got {_quote(before, old)}, and the candidate's {_quote(after, new)}"


def _kind(before: Sequence[str], old: range, after: Sequence[str], new: range, own: OwnWords) -> str:
    old_text, new_text = "".join(before[old.start : old.stop]), "".join(after[new.start : new.stop])
    if _unescaped(old_text) == _unescaped(new_text):
        return "characters of the request are escaped" if len(new_text) > len(old_text) else "escapes are left out"
    removed, added = _shown(own.masked(before, old)), _shown(own.masked(after, new))
    change = f"{removed} became {added}"
    if not old or not new:
        change = f"{added} is added" if new else f"{removed} is missing"
    if old.start == 0:
        return f"{change} at the start"
    # The last sign of a sentence of the request's is its own text too.
    is_after_own_text = own.masked(before, range(max(old.start - 2, 0), old.start)) == _OWN_TEXT
    place = _OWN_TEXT if is_after_own_text else own.masked(before, range(old.start - 1, old.start))
    return f"{change} after {_shown(place)}"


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
    start = "".join(pieces[max(places.start - _CONTEXT, 0) : places.start])[-_LONGEST_QUOTE // 2 :]
    rest = "".join(pieces[places.start : places.stop + _CONTEXT])
    ellipsis = "…" if len(rest) > _LONGEST_QUOTE else ""
    return json.dumps(start + rest[:_LONGEST_QUOTE], ensure_ascii=False) + ellipsis


def _json_changes(before: str, after: str, own: OwnWords) -> Iterator[tuple[str, str]]:
    """Yield the kind and the detail of each difference. There is at least one, if the two texts differ."""
    changes = list(_value_changes(loads_clipped(before), loads_clipped(after), "", own))
    quotes = f"the baseline's engine got {_quote_json(before)}, and the candidate's {_quote_json(after)}"
    for sign, style in _STYLES.items():
        if (sign in before) != (sign in after):
            changes.append((f"JSON is written {'with' if sign in after else 'without'} {style}", quotes))
    yield from changes or [("the same JSON is written in another way", quotes)]


def _value_changes(before: Any, after: Any, key: str, own: OwnWords) -> Iterator[tuple[str, str]]:
    if isinstance(before, dict) and isinstance(after, dict):
        yield from _key_changes(before, after, own)
        for name in (name for name in before if name in after):
            yield from _value_changes(before[name], after[name], name, own)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for first, second in zip(before, after, strict=True):
            yield from _value_changes(first, second, key, own)
    elif json.dumps(before) != json.dumps(after):
        detail = f"the baseline's engine got {_entry(key, before)}, and the candidate's {_entry(key, after)}"
        yield f'in JSON, under "{own.masked_key(key)}", {describe_change(before, after)}', detail


def _key_changes(before: dict[str, Any], after: dict[str, Any], own: OwnWords) -> Iterator[tuple[str, str]]:
    for key, value in before.items():
        if key not in after:
            yield (
                f'the JSON key "{own.masked_key(key)}" is missing',
                f"only the baseline's engine got {_entry(key, value)}",
            )
    for key, value in after.items():
        if key not in before:
            yield (
                f'the JSON key "{own.masked_key(key)}" is added',
                f"only the candidate's engine got {_entry(key, value)}",
            )
    first, second = [key for key in before if key in after], [key for key in after if key in before]
    if first != second:
        detail = f"the baseline's engine got {', '.join(first)[:120]}, and the candidate's {', '.join(second)[:120]}"
        yield "the keys of a JSON object come in another order", detail


def _entry(key: str, value: Any) -> str:
    return f"{json.dumps(key, ensure_ascii=False)}: {json.dumps(value, ensure_ascii=False)[:120]}"


def _quote_json(text: str) -> str:
    return text if len(text) <= 120 else f"{text[:120]}…"
