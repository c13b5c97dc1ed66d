"""Each fault, injected into a night, is named rightly. Where the arms merely differ, no cause is invented."""

import pytest

from pytest_abgate.judge.catalogue import BUILT_IN_FAULTS
from pytest_abgate.report.outcomes import of_verdict
from tests.support.night import error, faulty, saying, when

TESTED_ELSEWHERE = ("timeout", "connection_error", "prompt_changed", "settings_differ", "reply_differs", "bad_logprobs")
"""The first needs a clock that the test can move, the second is no reply's fault, and the others need token ids."""
KEYS = {
    # Replayed, a reply that is always cut also loses its calls.
    "truncated": {"replay_turns": 0},
    "ignored_control": {"sampling": {"parallel_tool_calls": False}},
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", [name for name in BUILT_IN_FAULTS if name not in TESTED_ELSEWHERE])
def test_each_fault_of_the_catalogue_is_named_and_decides_unless_it_is_a_finding(night, fault):
    many = 48 if fault == "stream_mismatch" else 8
    night.candidate.behaviour = error(500) if fault == "http_error" else faulty(fault)
    summary = night.run(**{"tasks": many, "replay_turns": 3 * many, "tolerance": None} | KEYS.get(fault, {}))
    verdict = summary.verdict
    # A call that only a stream drops has the name that it would have in a whole reply.
    name = "lost_call" if fault == "stream_mismatch" else fault

    assert (summary.baseline.faults, list(summary.candidate.faults)) == ({}, [name])
    assert any(line.startswith(f"{name}: ") for line in verdict.causes + verdict.findings)
    assert any(line.startswith(f"{name}: ") for line in verdict.reasons) == (fault not in BUILT_IN_FAULTS.findings)
    if not summary.lost:
        assert verdict.state == ("inconclusive" if fault in BUILT_IN_FAULTS.findings else "regression")


def test_harmless_differences_count_for_nothing_and_the_arms_share_every_user_turn(night):
    night.candidate.behaviour = faulty("harmless")
    summary = night.run(tasks=8, replay_turns=24)

    assert summary.baseline.faults == summary.candidate.faults == {}
    assert summary.verdict.findings == ()
    assert (summary.replay.requests, summary.replay.changed) == (24, {"baseline": 0, "candidate": 0})
    assert night.user.requests == summary.simulator.calls == 8 * 2


def test_a_sequential_leg_shares_user_turns_but_trials_never_do(night):
    night.candidate.behaviour = when(lambda call: call.task == 1, saying("Something else."))
    night.run(tasks=2, trials=2, mode="sequential")

    # Two turns for each of four pairs, and one more for each pair whose arms parted.
    assert night.user.requests == 4 * 2 + 2


def test_a_known_fault_is_reported_and_decides_nothing(night):
    night.candidate.behaviour = faulty("finish_mismatch")
    summary = night.run(tasks=8, tolerance=None, known_faults="finish_mismatch")

    assert of_verdict(summary, gate=True).status == "passed"
    assert summary.verdict.findings[0].startswith("finish_mismatch: first at retail task-0.t0, turn 1")


def test_a_fault_that_the_harness_ignores_is_not_called_the_cause_of_a_loss(night):
    night.candidate.behaviour = faulty("another_choice", "finish_mismatch")
    summary = night.run(tasks=1)

    assert summary.lost[0].cause == "the arms chose differently"
    assert list(summary.candidate.faults) == ["finish_mismatch"]


def test_calls_that_stray_from_the_recording_without_a_fault_are_a_finding(night):
    night.candidate.behaviour = when(lambda call: call.number >= 24, faulty("another_choice"))
    verdict = night.run(tasks=8, replay_turns=24, tolerance=None).verdict

    assert verdict.state == "inconclusive"
    assert "differ from the recorded ones 16 times, and the control's 0" in verdict.findings[0]
