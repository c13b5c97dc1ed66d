"""The user's own requests through real SMG."""

import sys

import pytest

from tests.support.requests import CALL, TOOLS, asking, completion, write_lines
from tests.support.site import SUPPORT, environment_of
from tests.support.stacks import arm

pytestmark = pytest.mark.slow
SMG = arm("smg") | {"scripted_worker": "builtin"}
PLAIN = [asking("Hello", stream=True), asking("Hello", temperature=-1), {"input": "Hello"}, {"prompt": "Once"}]
LOGGED = {"request": asking("Get 7", tools=TOOLS), "response": completion(reasoning="Hm.", tool_calls=[CALL])}


def write_leg(site, *lines, **keys):
    write_lines(site.path / "log.jsonl", *lines)
    site.leg(**{"suite": "requests", "requests": "*.jsonl", "model": "scripted-qwen", "scripted": True} | keys)


@pytest.mark.heavy
def test_smg_1_13_leaves_the_tools_out_under_choice_none_and_that_line_is_named(site):
    old = SMG | {"venv": environment_of("smg-1.12")}
    write_leg(site, *PLAIN, asking("Hello", tools=TOOLS, tool_choice="none"), baseline=old, candidate=SMG)
    result = site.run("--leg-gate")

    assert (result.code, site.summary["verdict"]["state"]) == (1, "regression")
    assert [(each["task"], each["cause"]) for each in site.summary["lost"]] == [("line-5", "prompt_changed")]
    assert site.pytest("legs.toml::night::log::task-line-5.t0").counts == {"xfailed": 1}


def test_equal_builds_show_parity(site):
    forced = LOGGED | {"request": LOGGED["request"] | {"tool_choice": "required"}}
    write_leg(site, *PLAIN, LOGGED, forced, baseline=SMG, candidate=SMG)
    result, verdict = site.run("--leg-gate"), site.summary["verdict"]

    assert (result.code, result.counts, verdict["state"]) == (0, {"passed": 7}, "parity")
    assert [each["fault"] for each in site.summary["defects"]] == ["http_error"]


def test_a_logged_response_shows_a_parser_s_defect(site):
    spoiled = SMG | {"gateway_command": [sys.executable, SUPPORT / "spoiler.py", "retypes_digits"]}
    write_leg(site, asking("Hello"), LOGGED, baseline={"kind": "scripted"}, candidate=spoiled)
    site.run()

    assert [(each["task"], each["cause"]) for each in site.summary["lost"]] == [("line-2", "altered_value")]
    assert "get.id came back as 7" in (site.folder / "failures.md").read_text()


@pytest.mark.parametrize("how", ["resets_some_first_tries", "fails_some_first_tries"])
def test_a_build_whose_retries_succeed_is_a_regression_by_its_connection_errors(site, how):
    spoiled = SMG | {"gateway_command": [sys.executable, SUPPORT / "spoiler.py", how]}
    write_leg(site, *(asking(f"Hello {number}") for number in range(90)), baseline=SMG, candidate=spoiled)
    result, verdict = site.run("--leg-gate"), site.summary["verdict"]

    assert (result.code, verdict["state"], verdict["cause_names"]) == (1, "regression", ["connection_error"])
    assert site.summary["cross_check"]["equivalent"]
    assert site.summary["baseline"]["faults"] == {}


@pytest.mark.heavy
def test_vllm_and_sglang_are_compared_on_requests_whose_ids_they_replace(site):
    lines = [*PLAIN, asking("Hello", n=2, temperature=0.5), asking("Hi", system="Be brief.", max_tokens=9), LOGGED]
    write_leg(site, *lines, baseline=arm("vllm"), candidate=arm("sglang"))
    site.run()

    assert [site.summary["cross_check"][count] for count in ("turns", "unchecked", "prompt_differs")] == [7, 0, 0]
