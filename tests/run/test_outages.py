"""A night in which an arm or the simulator fails: a live arm's bad answer is 0, and an outage is never a score."""

import pytest

from pytest_abgate import read_run
from tests.support.night import error, faulty, saying, when


@pytest.mark.slow
def test_a_candidate_that_corrupts_some_calls_is_not_rescued_by_reruns(night):
    night.candidate.behaviour = when(lambda call: call.number % 10 == 9, faulty("bad_arguments"))
    summary = night.run(tasks=40, concurrency=1, tolerance=None)
    episodes = read_run(night.run_folder).episodes
    lost = sum(each.reward == 0 for each in episodes)

    assert lost >= 7
    assert [each.attempt for each in episodes] == [1] * 80
    assert summary.candidate.faults == {"bad_arguments": lost}
    assert summary.verdict.state == "regression"


def test_a_simulator_out_of_credit_stops_the_run_without_a_retry_and_names_billing(night):
    night.user.behaviour = error(429, "insufficient_quota")
    verdict = night.run(tasks=1).verdict

    assert verdict.state == "incomplete"
    assert "check its billing" in verdict.reasons[0]
    assert night.user.requests <= 2


def test_a_simulator_that_stumbles_costs_a_second_attempt_and_no_score(night):
    night.user.behaviour = when(lambda call: call.number == 0, saying(""))
    night.run(tasks=1)
    attempts = night.attempts

    assert [each["reward"] for each in attempts if each["blame"] is None] == [1, 1]
    assert {each["blame"] for each in attempts} == {"user", None}
    assert any("reply could not be used: no content and no calls" in str(each["cause"]) for each in attempts)


def test_zero_throughout_on_both_arms_is_a_broken_set_up(night):
    night.baseline.behaviour = night.candidate.behaviour = saying("No.")

    assert night.run().verdict.state == "incomplete"
