"""When a user's test can run, given the fixtures that it asks for."""

import pytest

from pytest_abgate.plugin.fixture_values import FixtureNeeds
from tests.support.setups import starter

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
    assert f"gone before {later} is there" in needs.conflict(starter("demo", "mode=sequential"))
    assert needs.conflict(starter("demo")) is None


def test_the_arms_of_a_check_of_engines_are_not_lent_to_tests():
    plan = starter("demo-engine")

    assert "a test cannot call them" in CANDIDATE.conflict(plan)
    assert SUMMARY.conflict(plan) is None
