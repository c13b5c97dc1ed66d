"""The conformance suite, and the other families' τ² legs, on the official vLLM."""

import json
import lzma

import pytest

from tests.support.families import HERMES, LEGS, SMG_DEFECTS, defects

pytestmark = pytest.mark.heavy


@pytest.fixture
def run(site, vllm_venv):
    site.starter()
    return lambda *options: site.start("pytest", *options, f"--leg-set=venv={vllm_venv}", "--leg-dir=run").finish()


def streamed_thoughts(site):
    """The reasoning in each chunk of a stream for which vLLM's engine wrote one token at each step."""
    lines = lzma.decompress((site.folder / "wire/baseline/shapes/task-no-call-stream1.t0.jsonl.xz").read_bytes())
    stream = json.loads(lines.splitlines()[0])["response"]
    events = [json.loads(line[5:]) for line in stream.splitlines() if line.startswith("data: {")]
    thoughts = [each["delta"].get("reasoning") for event in events for each in event["choices"]]
    return list(filter(None, thoughts))


@pytest.mark.parametrize("family", ["qwen", "glm"])
def test_the_differences_between_vllm_and_smg_are_found(site, run, family):
    result = run(*LEGS[family], "--leg-set=suite=conformance")
    findings = "\n".join(site.summary["verdict"]["findings"])

    assert result.code == 0
    assert defects(site.summary).items() >= SMG_DEFECTS[family].items()
    assert "only the baseline fails" in findings
    # vLLM holds GLM to a grammar whenever tools are sent. What that forbids is a difference, and no failure of vLLM's.
    assert "http_error" not in site.summary["baseline"]["faults"]
    assert family != "glm" or "it forbids what the model wrote" in str(site.summary["defects"])
    # However busy vLLM is, it sends each step as a chunk of its own.
    thoughts = streamed_thoughts(site)
    assert thoughts[:3] == ["L", "e", "t"]
    assert max(map(len, thoughts)) <= 2


def test_harmony_plays_tau2_on_both_real_arms_which_differ_only_in_their_prompts(site, run):
    assert run(*LEGS["harmony"], "--leg-smoke", "--leg-scripted").counts == {"passed": 3, "xfailed": 1}
    summary = site.summary

    assert [summary["overall"]["pass1"][arm] for arm in ("baseline", "candidate")] == [1, 1]
    assert summary["cross_check"]["reply_differs"] == 0
    # SMG puts the system prompt after the tools, leaves its heading out, and names no channel for a tool's result.
    moved, heading, channel = (each["kind"] for each in summary["defects"])
    assert "is moved" in moved
    assert heading.startswith('"Instructions')
    assert channel.startswith('"<|channel|>commentary" is missing')


def test_a_real_chat_template_shows_a_difference_that_the_generated_one_cannot(site, run, smollm):
    site.env["HF_HUB_CACHE"] = str(smollm)
    keys = ("model=HuggingFaceTB/SmolLM2-135M-Instruct", "candidate.scripted_worker=builtin", "cross_check=false")
    result = run(*HERMES, *(f"--leg-set={each}" for each in keys), "--leg-smoke", "--leg-scripted")

    assert "The tokenizer and chat template are the real ones" in result.output
    assert [site.summary["overall"]["pass1"][arm] for arm in ("baseline", "candidate")] == [1, 0]
    # vLLM hands a null content to the template as "", and SMG 1.13 as none, which this one cannot add to a string.
    assert "Failed to apply chat template" in site.summary["lost"][0]["detail"]
