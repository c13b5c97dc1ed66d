"""Broken stacks, none of which may pass."""

import random

import pytest

from pytest_abgate import read_run
from pytest_abgate.cli.main import main
from pytest_abgate.report import terminal
from pytest_abgate.report.content import content_of
from tests.support.night import error, faulty, healthy, resetting, when

LEAVES_CALLS_IN_CONTENT = faulty("markup_in_content")


def test_a_healthy_night_of_this_size_shows_parity(night):
    summary = night.run(replay_turns=20)

    assert (summary.verdict.state, summary.verdict.findings) == ("parity", ())
    assert (summary.candidate.faults, summary.candidate.dropped_attempts) == ({}, {})


@pytest.mark.parametrize("message", ["unknown field `stop`", "This model's maximum context length is 8"])
def test_arms_that_refuse_every_real_request_stop_the_run_soon_and_are_quoted(night, message):
    night.baseline.behaviour = night.candidate.behaviour = error(400, message)
    verdict = night.run(tasks=150, concurrency=4).verdict

    assert verdict.state == "incomplete"
    assert message in verdict.reasons[0]
    assert night.baseline.requests < 50


def test_a_resume_plays_again_what_failed_in_a_run_that_measured_nothing(night):
    night.baseline.behaviour = night.candidate.behaviour = error(400)
    night.run(tasks=30)
    night.baseline.behaviour = night.candidate.behaviour = healthy
    summary = night.resume()

    assert (summary.verdict.state, summary.overall.pass1.baseline, summary.overall.pass1.candidate) == ("parity", 1, 1)
    assert summary.baseline.dropped_attempts["the run had measured nothing"] >= 12


@pytest.mark.parametrize("keys", [{}, {"baseline": None, "min_score": 0.1}], ids=["paired", "alone"])
def test_a_reference_that_fails_most_episodes_has_measured_nothing(night, keys):
    night.baseline.behaviour = night.candidate.behaviour = when(lambda call: call.task >= 4, error(500, "oops"))
    verdict = night.run(**keys).verdict

    assert verdict.state == "incomplete"
    assert "failed 6 of 10 episodes, with HTTP 500: oops" in verdict.reasons[0]


def test_a_baseline_that_never_returns_the_calls_that_its_model_wrote_has_measured_nothing(night):
    night.baseline.behaviour = LEAVES_CALLS_IN_CONTENT
    night.candidate.behaviour = when(lambda call: call.task % 2, LEAVES_CALLS_IN_CONTENT)
    summary = night.run()

    assert (summary.verdict.state, list(summary.incomplete)) == ("incomplete", ["baseline"])
    assert "never returned a call" in summary.verdict.reasons[0]


def test_a_baseline_with_faults_on_most_tasks_is_doubtful_and_that_leads_the_report(night):
    night.baseline.behaviour = night.candidate.behaviour = faulty("schema_mismatch")
    summary = night.run()

    assert summary.verdict.state == "inconclusive"
    assert "doubtful: it has faults on 10 of 10 tasks, most often schema_mismatch" in content_of(summary).sentence


def test_a_whole_domain_at_0_on_both_arms_makes_the_baseline_doubtful(night):
    in_airline = when(lambda call: "airline/" in str(call.request), faulty("another_choice"))
    night.baseline.behaviour = night.candidate.behaviour = in_airline
    verdict = night.run(domains=["retail", "airline"]).verdict

    assert (verdict.state, "throughout airline" in verdict.reasons[0]) == ("inconclusive", True)


def test_a_baseline_that_is_significantly_worse_is_a_finding(night):
    night.baseline.behaviour = when(lambda call: call.task, faulty("another_choice"))

    assert "the baseline is significantly worse" in night.run().verdict.findings[0]


@pytest.mark.parametrize("finish", ["stop", "length"])
def test_runaway_text_that_the_simulator_refuses_scores_0_at_once(night, finish):
    def runaway(call):
        if not call.message.get("tool_calls"):
            call.message["content"] = "and on " * 21_000
            call.reply["choices"][0]["finish_reason"] = finish

    night.candidate.behaviour = when(lambda call: call.task < 3, runaway)
    night.user.behaviour = when(lambda call: len(str(call.request)) > 100_000, error(400, "too long"))
    summary = night.run()

    assert (summary.overall.pass1.candidate, summary.candidate.dropped_attempts) == (0.7, {})
    assert "the user simulator refused the reply of turn 3" in read_run(night.run_folder).episodes[1].cause


def test_a_simulator_that_refuses_a_good_reply_costs_an_attempt_which_is_counted_and_shown(night, capsys):
    night.user.behaviour = when(lambda call: call.number == 1, error(400))
    summary = night.run(baseline=None, min_score=1, tasks=1)
    main(["report", str(night.run_folder), "-v"])
    output = capsys.readouterr().out

    assert summary.candidate.dropped_attempts == {"the user simulator failed": 1}
    assert "dropped attempts, which were played again: 1 because the user simulator failed" in output
    assert (summary.verdict.state, "verdict: above its floor" in output) == ("parity", True)
    assert "parity" not in (output + content_of(summary).sentence).lower()


@pytest.mark.parametrize("behaviour", [resetting, error(502)], ids=["reset", "502"])
def test_a_candidate_that_drops_a_third_of_its_connections_is_a_regression(night, behaviour):
    draws = random.Random(0)
    night.candidate.behaviour = when(lambda call: draws.random() < 0.35, behaviour)
    summary = night.run(tasks=16, concurrency=1)

    assert (summary.verdict.state, summary.verdict.cause_names) == ("regression", ("connection_error",))
    assert summary.overall.pass1.candidate == 1


def test_calls_that_are_lost_in_a_replay_decide(night):
    def chatting(call):
        faulty("lost_call")(call)
        call.message["reasoning_content"] = "Something else."

    night.run(tasks=8)
    night.candidate.behaviour = chatting
    code, report = night.replay("--set=replay_turns=24")

    assert (code, report["verdict"]["cause_names"]) == (1, ["lost_call"])
    assert report["faults"] == {"baseline": {}, "candidate": {"lost_call": 16}}


@pytest.mark.parametrize(
    ("behaviour", "quoted"), [(error(400, "gone"), "HTTP 400: gone"), (LEAVES_CALLS_IN_CONTENT, "<tool_call>")]
)
def test_a_replay_whose_control_is_broken_has_measured_nothing(night, behaviour, quoted):
    night.run(tasks=3)
    night.baseline.behaviour = night.candidate.behaviour = behaviour
    code, report = night.replay("--set=replay_turns=9")

    assert (code, quoted in report["verdict"]["reasons"][0]) == (2, True)


def test_an_inconclusive_run_states_its_difference_first_and_is_not_shown_as_good_news(night):
    night.candidate.behaviour = when(lambda call: call.task == 0, faulty("another_choice"))
    summary = night.run()

    assert content_of(summary).sentence.startswith("Inconclusive: pass^1 changed by -10.0 points")
    assert {colour for _, colour in terminal.lines(summary, verbose=True)} == {None}
