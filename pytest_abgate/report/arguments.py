"""The differences between the calls of two replies."""

import difflib
import itertools
import json
from collections.abc import Iterator
from typing import NamedTuple

from pytest_abgate.records import Call, Turn
from pytest_abgate.wire.json_text import arguments_of

Pieces = list[tuple[str, bool]]
"""A value's text in pieces, each with whether the other value lacks it."""
_ABSENT = "(absent)"
_LONGEST_COMPARED = 2_000


class Difference(NamedTuple):
    """One call or argument that differs between two replies, with each arm's value."""

    place: str
    baseline: Pieces
    candidate: Pieces


def differences(baseline: Turn | None, candidate: Turn | None) -> Iterator[Difference]:
    """Yield each call and each argument in which the two turns' replies differ."""
    if not (baseline and baseline.reply and candidate and candidate.reply):
        return
    for ours, theirs in itertools.zip_longest(baseline.reply.calls, candidate.reply.calls):
        if not ours or not theirs or ours.name != theirs.name:
            our_name, their_name = (call.name if call else _ABSENT for call in (ours, theirs))
            yield Difference("call", [(our_name, True)], [(their_name, True)])
            continue
        left, right = _values(ours), _values(theirs)
        for name in {**left, **right}:
            if left.get(name) != right.get(name):
                yield Difference(f"{ours.name}.{name}", *_pieces(left.get(name, _ABSENT), right.get(name, _ABSENT)))


def _values(call: Call) -> dict[str, str]:
    """Write each argument of a call as JSON, so that a changed type and changed whitespace show."""
    arguments = arguments_of(call)
    named = {"(arguments)": call.arguments} if arguments is None else arguments
    return {name: json.dumps(value, ensure_ascii=False, sort_keys=True) for name, value in named.items()}


def _pieces(left: str, right: str) -> tuple[Pieces, Pieces]:
    matcher = difflib.SequenceMatcher(None, left, right, autojunk=False)
    if len(left) + len(right) > _LONGEST_COMPARED or matcher.ratio() < 0.5:
        return [(left, True)], [(right, True)]
    steps = matcher.get_opcodes()
    return (
        [(left[start:end], kind != "equal") for kind, start, end, _, _ in steps],
        [(right[start:end], kind != "equal") for kind, _, _, start, end in steps],
    )
