"""Names each difference between two decoded prompts, so that equal differences in other turns get the same name."""

import datetime
import functools
import hashlib
import html
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_abgate.judge.fault_type import FaultType
from pytest_abgate.judge.prompt_json import json_changes
from pytest_abgate.judge.prompt_moves import Move, moves, without_parts
from pytest_abgate.judge.prompt_pieces import OWN_TEXT, OwnWords, is_json, pieces_of
from pytest_abgate.records import EngineInput, Fault

PROMPT_CHANGED = FaultType(
    "prompt_changed",
    meaning="The engines got different prompt ids for the same request",
    advice="the candidate's chat template and tokenizer",
)
TEXT_IS_MISSING = "text of the request is missing from the prompt"
_CONTEXT, _LONGEST_QUOTE, _LONGEST_KIND = 6, 120, 100
_AMOUNTS = {30: "a few words", 1000: "up to 1,000 characters"}
"""How much of the request's text a change may touch, by its most characters. Accepting a little accepts no more."""
_MARKUP = re.compile(r"<[^<>\s]+>|\s+|system|developer|user|assistant|tool")
_NO_TEXTS = ("", "true", "false", "null")
_TEMPLATE_S: dict[tuple[bool | None, bool | None], str] = {
    (True, False): "; the baseline's prompt is the chat template's own rendering",
    (False, True): "; the candidate's prompt is the chat template's own rendering",
    (False, False): "; neither prompt is the chat template's own rendering",
}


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
    hint = _TEMPLATE_S.get((baseline.is_the_template_s, candidate.is_the_template_s), "")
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
    before, after, own = pieces_of(baseline), pieces_of(candidate), OwnWords(own_texts)
    texts = (text.strip() for text in own_texts if text.strip() not in _NO_TEXTS)
    has_lost_text = any(holds(baseline, text) and not holds(candidate, text) for text in texts)
    moved = list(moves(before, after))
    rest = without_parts(before, [move.old for move in moved]), without_parts(after, [move.new for move in moved])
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
    if len(old) == len(new) == 1 and is_json(before[old.start]) and is_json(after[new.start]):
        changes = json_changes(before[old.start], after[new.start], own)
        yield from (_Edit(kind, detail, touches_the_request=True) for kind, detail in changes)
        return
    kind, pieces = _kind(before, old, after, new, own), [*before[old.start : old.stop], *after[new.start : new.stop]]
    is_own = [OWN_TEXT in own.masked(side, places) for side, places in ((before, old), (after, new))]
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
    is_after_own_text = own.masked(before, range(max(old.start - 2, 0), old.start)) == OWN_TEXT
    place = OWN_TEXT if is_after_own_text else own.masked(before, range(old.start - 1, old.start))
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
