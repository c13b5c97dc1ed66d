"""Finds the parts of a prompt that only stand in another place, so that a move is one difference and not hundreds."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_BORDER = re.compile(r"<[^<>\s]+>|[^\S\n]*\n\s*")
"""A piece that ends a line: a tag, or space that holds a line break."""
_FEWEST_PIECES = 8
"""A shorter text that is missing in one place and added in another is two differences."""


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


def moves(before: Sequence[str], after: Sequence[str]) -> Iterator[Move]:
    """Pair each run of missing lines with a run that is added elsewhere, from their first common line to their last."""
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


def without_parts(pieces: Sequence[str], parts: Sequence[range]) -> list[str]:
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
