"""The one matcher of known entries. An entry accepts one symptom, from one trigger, at about one rate."""

import fnmatch
from typing import NamedTuple

from pytest_abgate.judge.prompts import TEXT_IS_MISSING
from pytest_abgate.judge.triggers import STREAMED
from pytest_abgate.records import KnownDifference, Manifest, PairKey

_TIMES_THE_ODDS, _SPARE_TURNS = 3, 3
"""How much more often than its entry says a difference may show. The spare turns are for small runs."""
_WHEN_STREAMED = ", when streamed"
_ALSO_COVERS = {
    "some of the content was dropped": (
        *("the end of the content was dropped", "the content was dropped", "the text was dropped"),
    ),
    "some of the reasoning was dropped": ("the end of the reasoning was dropped", "the reasoning was dropped"),
    "the end of the content was dropped": ("the content was dropped",),
    "the end of the reasoning was dropped": ("the reasoning was dropped",),
    "the content was changed": (
        *("something was added to the content", "the spacing of the content was changed"),
        *("some of the content was dropped", "a stop string is in the reply"),
    ),
    "the reasoning was changed": (
        *("something was added to the reasoning", "the spacing of the reasoning was changed"),
        "some of the reasoning was dropped",
    ),
    "a call was dropped": ("a forced call was filed as reasoning",),
    "the answer was filed as reasoning": ("structured output was filed as reasoning",),
    "an end token was left in the content": ("an end token was left in the content",),
    "a turn was answered with an error": (
        *("a valid request got the status", "a stream has an error event", "the answer holds no completion"),
    ),
}
"""The narrower kinds for which an entry without a `trigger` stands too, whatever fault they belong to."""


class Symptom(NamedTuple):
    """What an entry is held against."""

    fault: str
    kind: str | None
    trigger: tuple[str, ...] = ()


def describes(entry: KnownDifference, symptom: Symptom) -> bool:
    """Whether an entry is about this symptom, and the turn meets each condition of the entry's trigger."""
    if not set(entry.trigger or ()) <= set(symptom.trigger):
        return False
    kind = symptom.kind or ""
    if entry.kind is None or entry.trigger is not None:
        return entry.fault in (None, symptom.fault) and entry.kind in (None, kind)
    wanted = entry.kind.removesuffix(_WHEN_STREAMED) if STREAMED in symptom.trigger else entry.kind
    # Without a trigger, an entry may leave out the particulars that end a kind in brackets.
    if entry.fault in (None, symptom.fault) and (kind == wanted or kind.startswith(f"{wanted} (")):
        return True
    if entry.patterns and (wanted, symptom.fault) in _IN_NAMED_TESTS:
        return True
    return kind.startswith(_ALSO_COVERS.get(wanted, ()))


_IN_NAMED_TESTS = ((TEXT_IS_MISSING, "prompt_changed"), ("a call was dropped", "call_in_reasoning"))
"""The kinds that stand for a whole fault, in an entry that names its tests and has no `trigger`."""


class KnownEntries:
    """The known entries of one run."""

    def __init__(self, manifest: Manifest) -> None:
        rules = manifest.rules
        self.entries = _entries_of(manifest)
        self._known_faults = rules.known_faults
        self._has_cases = rules.cases is not None
        self._tests = {each.pattern: set(each.cases) for each in (rules.cases.known if rules.cases else ())}

    def covers_the_fault(self, symptom: Symptom) -> bool:
        """Whether `known_faults` accepts a fault, whatever its kind and its rate."""
        is_of_a_stream = STREAMED in symptom.trigger and symptom.kind is None
        return symptom.fault in self._known_faults or (is_of_a_stream and "stream_mismatch" in self._known_faults)

    def matching(self, key: PairKey, symptom: Symptom) -> list[KnownDifference]:
        return [entry for entry in self.entries if describes(entry, symptom) and self._is_for(entry, key)]

    def _is_for(self, entry: KnownDifference, key: PairKey) -> bool:
        # Of an entry that has both, the cases limit it in conformance, and the rate on real turns.
        if not entry.patterns or (entry.rate is not None and not self._has_cases):
            return True
        names = (key.task, key.name, key.node)
        if any(key.task in self._tests.get(pattern, ()) for pattern in entry.patterns):
            return True
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in entry.patterns for name in names)

    def allows(self, entry: KnownDifference, seen: int, turns: int) -> bool:
        """Whether an entry accepts its difference in `seen` of a run's `turns`.

        Conformance chooses its tests, so there a rate says nothing of an entry whose cases or trigger single some out.
        """
        singles_out = entry.patterns or set(entry.trigger or ()) - {STREAMED}
        return entry.rate is None or bool(self._has_cases and singles_out) or is_about_as_often(entry.rate, seen, turns)


def is_about_as_often(rate: float, seen: int, turns: int) -> bool:
    highest = _TIMES_THE_ODDS * rate / (1 + (_TIMES_THE_ODDS - 1) * rate)
    return seen <= highest * turns + _SPARE_TURNS


def accepts_a_count(entries: tuple[KnownDifference, ...], fault: str, seen: int, turns: int) -> bool:
    """Whether entries accept a fault that was only counted. Its kind is unknown, so all rests on its rate."""
    names = (fault, "lost_call") if fault == "empty_reply" else (fault,)  # A dropped call can leave nothing behind.
    rates = [entry.rate for entry in entries if entry.fault in names and entry.rate is not None]
    return bool(rates) and is_about_as_often(min(sum(rates), 1), seen, turns)


def _entries_of(manifest: Manifest) -> tuple[KnownDifference, ...]:
    rules = manifest.rules
    if rules.known is not None:
        return rules.known
    if rules.cases:
        return tuple(
            KnownDifference(patterns=(each.pattern,) if each.pattern else (), fault=each.fault, kind=each.kind)
            for each in rules.cases.known
        )
    return rules.cross_check.known if rules.cross_check else ()
