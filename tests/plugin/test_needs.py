"""When a user's test can run, given the fixtures that it asks for."""

import pytest

from pytest_abgate.plugin.fixture_values import FixtureNeeds

BASELINE = FixtureNeeds(("baseline",), summary=False)
CANDIDATE = FixtureNeeds(("candidate",), summary=False)
SUMMARY = FixtureNeeds((), summary=True)


def test_no_test_waits_for_a_later_one():
    assert sorted([SUMMARY, CANDIDATE, BASELINE], key=lambda needs: needs.rank) == [BASELINE, CANDIDATE, SUMMARY]


@pytest.mark.parametrize(
    ("needs", "later"),
    [
        (FixtureNeeds(("baseline", "candidate"), summary=False), "the candidate"),
        (FixtureNeeds(("baseline",), summary=True), "the summary"),
    ],
)
def test_a_sequential_leg_cannot_keep_its_baseline_for_later(needs, later):
    assert f"gone before {later} is there" in needs.conflict(sequential=True)
    assert needs.conflict(sequential=False) is None
