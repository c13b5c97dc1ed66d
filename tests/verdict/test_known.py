"""What a known entry accepts."""

import pytest

from pytest_abgate.judge.triggers import STREAMED
from pytest_abgate.records import KnownDifference
from pytest_abgate.verdict.known import Symptom, describes, is_about_as_often

OPEN = "the model left its reasoning open"


@pytest.mark.parametrize(
    ("entry_s", "turn_s", "is_accepted"),
    [((OPEN,), (OPEN,), True), ((OPEN,), (STREAMED, OPEN), True), ((OPEN,), (), False), ((STREAMED,), (), False)],
)
def test_a_turn_has_to_meet_each_condition_of_the_trigger(entry_s, turn_s, is_accepted):
    entry = KnownDifference(fault="lost_call", kind="a call was dropped", trigger=entry_s)

    assert describes(entry, Symptom("lost_call", "a call was dropped", turn_s)) == is_accepted


def test_an_entry_with_a_trigger_accepts_only_its_own_kind():
    entry = KnownDifference(fault="altered_value", kind="the content was changed", trigger=())

    assert not describes(entry, Symptom("altered_value", "some of the content was dropped"))


@pytest.mark.parametrize(
    ("fault", "kind", "today"),
    [
        ("lost_call", "a call was dropped, when streamed", Symptom("lost_call", "a call was dropped", (STREAMED,))),
        (
            "truncated",
            "an end token was left in the content",
            Symptom("markup_in_content", "an end token was left in the content"),
        ),
        ("empty_reply", "some of the content was dropped", Symptom("empty_reply", "the text was dropped")),
        (
            "http_error",
            "a valid request got the status 400",
            Symptom("http_error", "a valid request got the status 400 (no tools)"),
        ),
        (
            "http_error",
            "a turn was answered with an error",
            Symptom("http_error", "a valid request got the status 500 (no)"),
        ),
        (
            "prompt_changed",
            '"…" is missing after "…"',
            Symptom("prompt_changed", '"…" is missing after "…" (a few words)'),
        ),
    ],
)
def test_the_entries_that_release_92433ee_wrote_still_match(fault, kind, today):
    entry = KnownDifference(fault=fault, kind=kind)

    assert describes(entry, today)
    assert not describes(entry, Symptom("call_in_reasoning", "a call was filed as reasoning"))


@pytest.mark.parametrize(
    ("rate", "seen", "turns", "is_accepted"),
    [(0.01, 25, 1000, True), (0.01, 40, 1000, False), (0.01, 2, 5, True), (0.35, 100, 100, False), (1, 100, 100, True)],
)
def test_a_rate_allows_about_three_times_its_odds(rate, seen, turns, is_accepted):
    assert is_about_as_often(rate, seen, turns) == is_accepted
