"""A user finds the cause of a loss: in the reports, with `abgate show` and `replay`, and on real SMG."""

import json
import re

import pytest

from tests.support.site import wait_for


@pytest.mark.slow
def test_a_candidate_that_hangs_on_every_task_is_a_regression_by_its_timeouts(site):
    site.quiz(tasks=8)
    site.candidate.set(hold=True)
    run = site.start_leg()
    wait_for(lambda: len(site.scored("baseline")) == len(site.candidate.held) == 8)
    site.skip_time(300)
    run.finish()
    summary = site.summary

    assert (summary["baseline"]["faults"], list(summary["candidate"]["faults"])) == ({}, ["timeout"])
    assert summary["verdict"]["state"] == "regression"
    assert summary["verdict"]["causes"][0].startswith("timeout: ")
    assert any(line.startswith("timeout: ") for line in summary["verdict"]["reasons"])


def test_a_lost_pair_names_the_turn_both_replies_and_the_check_but_invents_no_cause(site):
    site.quiz(tasks=1)
    site.candidate.set(fault="another_choice", after=1)
    site.run()
    shown = site.abgate("show", "run", "legs.toml::night::retail::task-0.t0")

    assert site.summary["verdict"]["causes"] == [
        "the arms chose differently: 1 of 1 lost pairs; first at retail task-0.t0, turn 2; no fault was seen"
    ]
    assert "the arms chose differently at turn 2" in site.junit()["task-0.t0"].find("skipped").get("message")
    assert "candidate failed ORDERS: one was not looked up" in shown.output
    assert re.search(r'turn 2, the first divergence.*"0020".* \| .*"a different one"', shown.output, re.DOTALL)
    assert site.abgate_in_process("show", "run", "task-9.t0").code == 4


@pytest.mark.slow
def test_replay_sends_one_fixed_sample_to_both_arms_some_streamed_and_some_with_reasoning(site):
    site.quiz(tasks=8, replay_turns=12)
    site.run()
    site.pytest("--leg", "night", "--leg-dir=again", "--leg-set", "mode=sequential")
    replayed = [each["request"] for each in site.candidate.requests[24:42]]

    assert (site.folder / "replay-sample.json").read_text() == (site.path / "again/replay-sample.json").read_text()
    # A streamed sample is sent twice more: as a stream, and whole again to see whether the arm repeats itself.
    assert len(site.baseline.requests) == len(site.candidate.requests) == 2 * (24 + 12 + 2 * 3)
    assert sum(bool(each.get("stream")) for each in replayed) == 3
    assert any(
        "The next step" in message.get("reasoning_content", "") for each in replayed for message in each["messages"]
    )


@pytest.mark.slow
def test_a_parser_fix_is_checked_from_the_saved_run_without_the_simulator(site):
    site.quiz(tasks=10, user={"model": "sim", "url": site.user.serve()})
    site.candidate.set(fault="call_in_reasoning")
    site.run()
    asked, command = len(site.user.everything), ("replay", "run", "--leg", "night", "--set", "replay_turns=200")

    broken = site.abgate(*command, "--json", "replay.json")
    assert broken.code == 1
    assert "check the candidate's reasoning parser" in broken.output
    assert json.loads((site.path / "replay.json").read_text())["faults"]["candidate"] == {"call_in_reasoning": 20}
    site.candidate.set()
    assert site.abgate(*command).code == 0
    assert len(site.user.everything) == asked
    site.baseline.set(status=400)
    assert site.abgate(*command).code == 2


@pytest.mark.slow
def test_stop_early_ends_a_broken_run_as_a_regression_and_resume_agrees(site):
    site.quiz(tasks=100, concurrency=2, stop_early=True, replay_turns=10)
    site.baseline.set(hold=True, after=3 * 24)
    site.candidate.set(say="No.")
    result = site.run()

    assert (result.code, site.summary["verdict"]["state"]) == (0, "regression")
    assert result.counts["skipped"] >= 75
    assert "stopped early" in result.output
    assert site.run("--leg-resume").counts == result.counts
    assert len(site.baseline.starts) == 1


@pytest.mark.slow
def test_plan_says_what_a_leg_detects_and_what_more_would_cost(site):
    site.starter()
    output = site.abgate_in_process("plan", "qwen3.6").output

    assert re.search(r"90 tasks, 2 trials; about 15m56s after start-up; simulator cost \$3.24", output)
    assert 9 <= float(re.search(r"a drop in pass\^1 of ([\d.]+) points", output)[1]) <= 11
    assert re.search(r"5.0 points +[34]\d% +all +\d +\d+ +\S+ +\$", output)
    assert "task families out" not in output
    assert 'Set sample = "spread"' in site.abgate_in_process("plan", "qwen3.6", "--leg-set=sample=first").output


@pytest.mark.slow
def test_plan_takes_time_and_cost_from_a_run(site):
    site.quiz(tasks=4, user={"model": "gpt-4.1", "url": site.user.serve()})
    site.run()

    assert re.search(
        r"simulator cost \$0.0\d\..*From 8 episodes of night",
        site.abgate_in_process("plan", "night", "--from", "run").output,
        re.S,
    )
    assert "cost unknown" in site.abgate_in_process("plan", "night", "--from", "run", "--set", "user.model=ours").output


DROPS_ARGUMENTS = """{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}(called {{ call.function.name }}){% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant
"""


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ({"tool_parser": "qwen"}, r"markup_in_content: 8 of 8 lost pairs;.*check candidate.tool_parser"),
        ({"reasoning_parser": "kimi"}, r"reasoning_in_content: first at .*check candidate.reasoning_parser"),
        ({"gateway_args": "--chat-template t.jinja"}, r"prompt_drift: .*grows with the history.*into a prompt"),
    ],
)
@pytest.mark.slow
def test_a_wrong_setting_of_real_smg_is_named(site, wrong, named):
    site.write("t.jinja", DROPS_ARGUMENTS)
    smg = {"kind": "smg", "tool_parser": "qwen_xml", "reasoning_parser": "qwen3"} | wrong
    # SMG's qwen_xml trims the quiz's note, which is not what is tested here.
    site.quiz(
        model="qwen",
        baseline={"kind": "scripted"},
        candidate=smg,
        tasks=8,
        replay_turns=24,
        known_faults="altered_value",
    )

    assert re.search(named, site.run("-v").output)
