"""Healthy stacks, none of which may be called a regression."""

import random

import pytest
from aiohttp import web

from tests.support.night import error, faulty, resetting, when


def wording_its_reasoning_at_random(seed):
    draws = random.Random(seed)

    def behaviour(call):
        call.message["reasoning_content"] = draws.choice(["Let me look.", "I will look."])

    return behaviour


def test_a_stream_is_held_against_the_arm_s_own_rate_of_repeating_itself(night):
    night.candidate.behaviour = wording_its_reasoning_at_random(0)
    summary = night.run(tasks=60, replay_turns=180, concurrency=1)

    assert (summary.verdict.state, summary.candidate.faults) == ("parity", {})


def test_a_broken_stream_is_found_although_the_arm_does_not_repeat_itself(night):
    def behaviour(call):
        call.message["reasoning_content"] = f"Thought number {call.number}."
        faulty("stream_mismatch")(call)

    night.candidate.behaviour = behaviour

    assert "lost_call" in night.run(tasks=30, replay_turns=90).verdict.cause_names


@pytest.mark.parametrize(
    "behaviour",
    [
        error(504),
        error(529),
        error(408),
        lambda call: web.json_response({"error": {"code": 429, "message": "slow down"}}),
        lambda call: web.json_response({"error": {"type": "rate_limit_error", "message": "slow down"}}),
    ],
    ids=["504", "529", "408", "429 in a 200", "rate limit in a 200"],
)
def test_a_single_error_of_load_is_tried_again_and_counted(night, behaviour):
    night.candidate.behaviour = when(lambda call: call.number == 1, behaviour)
    candidate = night.run(tasks=1).candidate

    assert (candidate.scores["retail"].pass1, candidate.retries, candidate.faults) == (1, 1, {})


def test_an_outage_counts_as_one_connection_error(night):
    night.candidate.behaviour = when(lambda call: 4 <= call.number < 10, resetting)
    summary = night.run(concurrency=1)

    assert (summary.verdict.state, summary.candidate.faults) == ("parity", {"connection_error": 1})
    assert summary.candidate.retries == 6


def test_an_arm_that_closes_every_used_connection_has_no_connection_error(night):
    used = set()

    def closing(call):
        if call.http.transport in used:
            return resetting(call)
        used.add(call.http.transport)
        return None

    night.candidate.behaviour = closing
    candidate = night.run().candidate

    assert candidate.faults == {}
    assert candidate.retries <= 16  # Only those that were in flight when the first one closed.


def test_usage_of_0_is_unknown(night):
    def without_usage(call):
        call.reply["usage"] = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}

    night.candidate.behaviour = without_usage
    summary = night.run(replay_turns=10)

    assert (summary.candidate.faults, summary.candidate.tokens.total, summary.verdict.findings) == ({}, None, ())
