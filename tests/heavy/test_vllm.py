"""The official vLLM and real SMG, with only the forward pass scripted."""

import re

import pytest

from tests.support.site import wait_for

pytestmark = pytest.mark.heavy
OWN_WORKER = "--leg-set=candidate.scripted_worker=builtin"


@pytest.fixture
def qwen(site, vllm_venv):
    site.starter()
    site.env["PATH"] += f":{vllm_venv / 'bin'}"
    # A cross-check would start vLLM once more. test_cross_check.py has that.
    keys = ["--leg-set=tasks=8", "--leg-set=cross_check=false", "--leg-set=replay_turns=16"]
    return ["--leg", "qwen3.6", "-k", "retail", *keys, "--leg-scripted", "--leg-dir=run"]


def test_the_qwen_leg_scores_1_on_both_real_arms(site, qwen):
    run = site.start("pytest", *qwen)
    wait_for(lambda: (site.scored("baseline") and site.scored("candidate")) or run.process.poll() is not None)
    addresses = site.addresses()
    result = run.finish()
    summary = site.summary

    assert (result.code, result.counts["passed"]) == (0, 17)
    assert [summary[arm]["scores"]["retail"]["passk"] for arm in ("baseline", "candidate")] == [1, 1]
    assert summary["baseline"]["faults"] == summary["candidate"]["faults"] == {}
    assert [each["version"] for each in summary["candidate"]["programs"]] == ["0.36.0", "1.13.0"]
    assert "Dropped, since they need a GPU or weights: --tensor-parallel-size 2" in result.output
    assert "Warm-up step" not in (site.folder / "logs/candidate-worker.log").read_text()
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1"}


def test_a_valid_but_wrong_parser_is_a_regression_that_still_exits_0(site, qwen):
    result = site.start("pytest", *qwen, OWN_WORKER, "--leg-set", "candidate.tool_parser=qwen", "-rx").finish()

    assert result.code == 0
    assert "XFAIL legs.toml::qwen3.6::verdict - regression" in result.output
    assert re.match(r"markup_in_content: .* check candidate.tool_parser", site.summary["verdict"]["causes"][0])


def test_a_flag_that_vllm_rejects_is_quoted(site, qwen):
    result = site.start("pytest", *qwen, OWN_WORKER, "--leg-set", "baseline.engine_args=--no-such-flag").finish()

    assert result.code == 1
    assert "unrecognized arguments: --no-such-flag" in site.summary["incomplete"]["vllm"]


def test_a_parser_that_vllm_lacks_is_named_before_it_starts(site, qwen):
    result = site.abgate("doctor", "qwen3.6", "--scripted", OWN_WORKER, "--set", "baseline.reasoning_parser=qwen33")

    assert result.code == 1
    assert 'baseline.reasoning_parser is "qwen33", which vllm does not know. Did you mean "qwen3"?' in result.output


def test_vllm_samples_and_scores_token_ids_in_every_domain(site, vllm_venv):
    arms = {"baseline": {"kind": "vllm"}, "candidate": {"kind": "smg"}}
    site.leg(suite="logprobs", model="scripted-qwen", scripted=True, venv=vllm_venv, tasks=4, osl=16, isl=1024, **arms)
    result, summary = site.run(), site.summary
    domains = summary["logprobs"]["domains"]

    assert (result.code, summary["verdict"]["state"], summary["coverage"]["scored"]) == (0, "inconclusive", 20)
    assert {(each["kl"], each["noise"]) for each in domains.values()} == {(0, 0)}
    assert "the scripted model has no engine to check" in result.output
