"""Names each difference between two decoded prompts, so that equal differences in other turns get the same name."""

import datetime
import hashlib
import html
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from pytest_abgate.diagnose.cross_check.prompt_json import json_changes
from pytest_abgate.diagnose.cross_check.prompt_moves import moves, without_parts
from pytest_abgate.diagnose.cross_check.prompt_pieces import OWN_TEXT, OwnWords, is_json, pieces_of
from pytest_abgate.diagnose.fault_type import FaultType
from pytest_abgate.records import Fault

PROMPT_CHANGED = FaultType(
    "prompt_changed",
    meaning="The engines got different prompt ids for the same request",
    advice="the candidate's chat template and tokenizer",
)
_CONTEXT, _LONGEST_QUOTE, _LONGEST_KIND = 6, 120, 100


def date_formats(templates: Iterable[str]) -> list[str]:
    """The formats in which these chat templates, or harmony's renderers, write the current date."""
    called = re.findall(r"""strftime_now\(\s*["']([^"']+)["']""", "\n".join(templates))
    return sorted({"Current date: %Y-%m-%d", *called}, key=len, reverse=True)


def without_dates(prompt: str, day: datetime.date, formats: Collection[str]) -> str:
    """Blank out the day on which a prompt was rendered. The days around it allow for a frontend's time zone."""
    for offset, form in itertools.product((0, -1, 1), formats):
        prompt = prompt.replace((day + datetime.timedelta(days=offset)).strftime(form), "(the date)")
    return prompt


def prompt_changes(baseline: str, candidate: str, own_texts: Iterable[str]) -> list[Fault]:
    """Describe the first difference of each kind. `own_texts` are the request's, which no kind repeats."""
    before, after, own = pieces_of(baseline), pieces_of(candidate), OwnWords(own_texts)
    details: dict[str, str] = {}
    moved = list(moves(before, after))
    rest = without_parts(before, [move.old for move in moved]), without_parts(after, [move.new for move in moved])
    parts = [(before[move.old.start : move.old.stop], after[move.new.start : move.new.stop]) for move in moved]
    for move in moved:
        kind = f"the part that starts with {_shown(own.masked(before, move.first_line).strip())} is moved"
        details.setdefault(kind, _detail(before, move.old, after, move.new))
    for first, second in [rest, *parts]:
        for old, new in _edits(first, second):
            for kind, detail in _changes(first, old, second, new, own):
                details.setdefault(kind, detail)
    return [Fault(name=PROMPT_CHANGED.name, kind=kind, detail=detail) for kind, detail in details.items()]


def _edits(before: Sequence[str], after: Sequence[str]) -> Iterator[tuple[range, range]]:
    """Yield each place where some of the baseline's pieces became some of the candidate's."""
    from rapidfuzz.distance import Levenshtein  # Only a cross-check needs it, and every command would import it.

    edits = Levenshtein.opcodes(before, after, score_hint=32)
    for is_equal, run in itertools.groupby(edits, key=lambda edit: edit.tag == "equal"):
        if not is_equal:
            group = list(run)
            yield range(group[0].src_start, group[-1].src_end), range(group[0].dest_start, group[-1].dest_end)


def _changes(
    before: Sequence[str], old: range, after: Sequence[str], new: range, own: OwnWords
) -> Iterator[tuple[str, str]]:
    """Yield the kinds and details for one place, where the pieces `old` became the pieces `new`."""
    if len(old) == len(new) == 1 and is_json(before[old.start]) and is_json(after[new.start]):
        yield from json_changes(before[old.start], after[new.start], own)
    else:
        yield _kind(before, old, after, new, own), _detail(before, old, after, new)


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
