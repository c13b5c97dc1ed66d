"""Who is blamed for an episode that ended without a reward."""

import json

import pytest

from pytest_abgate import HarnessFailed, UnusableReply
from pytest_abgate.records import Exchange
from pytest_abgate.run.blame import blame

TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
REQUEST = json.dumps({"messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS})
CRASH = HarnessFailed("ValueError", raised=True)


def answered(party="agent", **message):
    choice = {"message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    return Exchange(party=party, request=REQUEST, status=200, response=json.dumps({"choices": [choice]}))


def failed(status, party="agent"):
    return Exchange(party=party, request=REQUEST, status=status, error=f"HTTP {status}", timed_out=status is None)


@pytest.mark.parametrize(
    ("status", "of_a_server", "of_a_router"),
    [
        (400, "arm", "arm"),
        (401, "outage", "outage"),
        (403, "outage", "outage"),
        (429, "outage", "outage"),
        (500, "arm", "outage"),
        (503, "outage", "outage"),
        (None, "arm", "outage"),
    ],
)
def test_a_failed_request_is_the_arm_s_only_if_it_says_something_about_the_request(status, of_a_server, of_a_router):
    assert blame(CRASH, [failed(status)], routes=False).blame == of_a_server
    assert blame(CRASH, [failed(status)], routes=True).blame == of_a_router


@pytest.mark.parametrize("party", ["user", "judge"])
def test_a_simulator_s_failure_is_never_the_arm_s(party):
    good = answered(content="Hello.")

    assert blame(CRASH, [good, failed(400, party)], routes=False).blame == party
    assert blame(UnusableReply("TypeError"), [good, answered(party)], routes=False).blame == party


def test_a_crash_is_the_arm_s_only_if_the_harness_raised_after_a_call_that_it_could_not_have_scored():
    broken = answered(tool_calls=[{"id": "1", "function": {"name": "not_offered", "arguments": "{}"}}])

    assert blame(CRASH, [broken], routes=False).blame == "arm"
    assert blame(CRASH, [answered(content="Hello.")], routes=False).blame == "harness"
    assert blame(HarnessFailed("its process was killed"), [broken], routes=False).blame == "harness"


def test_an_unusable_reply_needs_a_reply():
    assert blame(UnusableReply("nothing came"), [], routes=False).blame == "harness"
