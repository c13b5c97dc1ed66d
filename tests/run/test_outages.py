"""A night in which an arm or the simulator fails: a live arm's bad answer is 0, and an outage is never a score."""

import pytest

from pytest_abgate.report.outcomes import of_verdict
from tests.support.night import error, faulty, saying, when


@pytest.mark.slow
def test_a_candidate_that_corrupts_some_calls_is_not_rescued_by_reruns(night):
    night.candidate.behaviour = when(lambda call: call.number % 10 == 9, faulty("bad_arguments"))
    summary = night.run(tasks=40, concurrency=1, tolerance=None)
    lost = sum(each["reward"] == 0 for each in night.attempts)

    assert lost >= 7
    assert len(night.attempts) == 80
    assert summary.candidate.faults == {"bad_arguments": lost}
    assert summary.verdict.state == "regression"


def test_a_simulator_out_of_credit_stops_the_run_without_a_retry_and_names_billing(night):
    night.user.behaviour = error(429, "insufficient_quota")
    summary = night.run(tasks=1)

    assert (summary.verdict.state, of_verdict(summary, gate=False).status) == ("incomplete", "failed")
    assert "check its billing" in summary.verdict.reasons[0]
    assert night.user.requests <= 2


def test_a_simulator_that_stumbles_costs_a_second_attempt_and_no_score(night):
    night.user.behaviour = when(lambda call: call.number == 0, saying(""))
    summary = night.run(tasks=1)
    attempts = night.attempts

    assert of_verdict(summary, gate=False).status == "passed"
    assert [each["reward"] for each in attempts if each["blame"] is None] == [1, 1]
    assert {each["blame"] for each in attempts} == {"user", None}
    assert any("reply could not be used: no content and no calls" in str(each["cause"]) for each in attempts)


def test_zero_throughout_on_both_arms_is_a_broken_set_up(night):
    night.baseline.behaviour = night.candidate.behaviour = saying("No.")
    summary = night.run()

    assert (summary.verdict.state, of_verdict(summary, gate=False).status) == ("incomplete", "failed")
