"""Responses and Messages on real SMG: in the conformance suite, and through the tap for any suite."""

import pytest

from tests.support.stacks import arm

LEG = {"suite": "conformance", "model": "scripted-qwen", "apis": "responses, messages", "candidate": arm("smg")}
SAMPLE = ("-k", "one-call or text-around or cut-in-call or user-after-result or switched-on")


def test_each_api_s_own_defects_are_found_and_named(site):
    site.leg(**LEG, baseline={"kind": "scripted"})
    site.run(*SAMPLE)
    smallest = {each["defect"]["kind"]: each["test"] for each in site.summary["defect_examples"]}
    failed = [each["task"] for each in site.summary["lost"]]

    assert "task-messages-" in smallest["reasoning was left in the content"]
    assert "responses-text-around-stream5" in smallest["text that followed a call comes before it"]
    assert "responses-cut-in-call-stream5" in smallest["a call that the limit cut is marked as complete"]
    assert any("messages-user-after-result" in test for kind, test in smallest.items() if "not through chat" in kind)
    assert not [test for test in failed if test.startswith(("responses-one-call", "messages-switched-on-text"))]


@pytest.mark.slow
def test_an_arm_against_itself_shows_no_difference_in_any_api(site):
    site.leg(**LEG, baseline=arm("smg"), domains="shapes, requests, stops, thinking, history")
    result = site.run("--leg-gate", "-k", "whole or stream5")

    assert (result.code, site.summary["verdict"]["state"]) == (0, "parity")
    assert {each["status"] for each in site.summary["defects"]} == {"shared"}
    assert sum(each["differ"] + each["flaky"] for each in site.summary["cases"].values()) == 0


@pytest.mark.slow
def test_in_an_api_that_the_baseline_does_not_serve_the_candidate_is_judged_by_itself(site):
    site.leg(**LEG | {"apis": "chat, responses, messages"}, baseline=site.baseline.scripted_arm())
    result = site.run("-k", "one-call-whole", "--leg-gate", "-v")

    assert (result.code, result.counts["skipped"]) == (1, 1)
    assert "since on command, /v1/responses is not served" in result.output
    assert [(each["task"], each["cause"]) for each in site.summary["lost"]] == [
        ("messages-one-call-whole", "reasoning_in_content")
    ]


@pytest.mark.slow
def test_an_api_that_no_arm_serves_leaves_the_run_incomplete(site):
    site.leg(
        **LEG
        | {
            "apis": "chat, messages",
            "baseline": site.baseline.scripted_arm(),
            "candidate": site.candidate.scripted_arm(),
        }
    )
    result = site.run("-k", "one-call-whole")

    assert (result.code, "Take that API out of apis" in result.output) == (1, True)


def test_an_unknown_api_is_refused_with_a_suggestion(site):
    site.leg(**LEG | {"apis": "response"})
    result = site.abgate_in_process("plan", "night")

    assert result.code == 4
    assert 'Did you mean "responses"?' in result.output


HARNESS = """
import aiohttp
from pytest_abgate import Catalog, Harness, Leg, Scored, Suite, Task
from pytest_abgate.scripted.cue import Cue

class Asking(Suite):
    name, keys = "asking", Leg

    def catalog(self, leg):
        tasks = [Task("all", api) for api in ("responses", "messages")]
        return Catalog(Harness(name="asking", version="1", fingerprint="0"), {"all": tasks}, {"all": "0"})

    def player(self, leg, context):
        return self

    async def start(self): ...

    async def stop(self): ...

    async def play(self, episode):
        turns = [{"role": "user", "content": str(Cue("a", say="Four."))}]
        body = {"input": turns} if episode.task.id == "responses" else {"messages": turns, "max_tokens": 500}
        body |= {"model": episode.models["agent"], "stream": episode.trial == 1}
        async with aiohttp.request("POST", f"{episode.urls['agent']}/{episode.task.id}", json=body) as answer:
            return Scored(float(answer.status == 200))

def pytest_abgate_suites():
    return [Asking()]
"""


@pytest.mark.slow
def test_the_tap_records_and_checks_both_apis_for_any_suite(site):
    site.write("conftest.py", HARNESS)
    smg = arm("smg") | {"scripted_worker": "builtin"}
    site.leg(suite="asking", domains="all", model="scripted-qwen", scripted=True, baseline=smg, candidate=smg)
    site.run()
    shown = site.abgate_in_process("show", "run", "all::task-responses.t1").output

    assert [each["reward"] for each in site.episodes] == [1] * 8
    assert "Four." in shown
    assert site.summary["candidate"]["faults"].keys() == {"reasoning_in_content"}
    assert site.summary["cross_check"]["equivalent"]


@pytest.mark.heavy
def test_the_report_says_that_vllm_gives_no_ids_in_these_apis(site):
    smg = arm("smg") | {"scripted_worker": "builtin"}
    site.write("conftest.py", HARNESS)
    site.leg(suite="asking", domains="all", model="scripted-qwen", scripted=True, baseline=arm("vllm"), candidate=smg)

    assert "vLLM and SGLang give token ids only in Chat Completions" in site.run("-v").output
    assert not site.summary["cross_check"]["equivalent"]
