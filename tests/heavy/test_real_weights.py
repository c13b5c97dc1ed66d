"""Real τ² on real weights, through real SGLang and real SMG."""

import json
import shutil

import huggingface_hub
import pytest
from huggingface_hub.errors import HfHubHTTPError

from pytest_abgate.store.recording import Recording
from tests.support.site import environment_of, wait_for

pytestmark = pytest.mark.heavy
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FRONTENDS = f"""
[[leg]]
name = "frontends"
model = "{MODEL}"
chat_template = "builtin:hermes"
baseline = {{ kind = "vllm", tool_parser = "hermes" }}
candidate = {{ kind = "smg", tool_parser = "qwen" }}
"""


def test_the_real_demo_ends_with_a_verdict_and_its_tokens_pass_through_other_frontends(site, vllm_venv):
    try:
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(MODEL, "model.safetensors"))
    except HfHubHTTPError as error:
        if error.response.status_code not in (401, 403, 404):
            raise
        pytest.skip(f"the hub refuses SmolLM2's weights: {error}")
    site.starter()
    site.env |= {"HF_HUB_OFFLINE": "0", "HF_HOME": str(site.outside / "hub")}
    # Checks this frequent would fail the worker during the first prompt on any CPU, so they prove that checks are off.
    impatient = "candidate.gateway_args=--health-check-interval-secs 1 --health-check-timeout-secs 1"
    settings = [f"--leg-set=venv={environment_of('sglang')}", f"--leg-set={impatient}"]
    run = site.start("pytest", "--leg", "demo-real", "--leg-dir=run", *settings)
    wait_for(lambda: site.episodes or run.process.poll() is not None, 900)
    addresses = site.addresses()
    result, summary = run.finish(), site.summary

    # A real server does not repeat itself, so the scores are left open.
    assert (result.code, summary["verdict"]["state"], summary["coverage"]["scored"]) == (0, "regression", 2)
    assert (summary["scripted"], summary["scripted_parties"]) == (False, ["user"])
    assert "no real model was scored" not in result.output
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert not list(site.outside.parent.glob("locks/gpu-*"))
    for role in ("baseline", "candidate"):
        assert "http_error" not in summary[role]["faults"]
        # The policy alone is under 2,000 tokens, so only a prompt with the tools is this long.
        assert summary[role]["tokens"]["prompt"] > 2 * 4000
    # The two frontends write the same tools differently.
    assert "prompt_changed" in [each["fault"] for each in summary["defects"]]
    assert summary["cross_check"]["unchecked"] == 0

    recording = Recording.open(site.folder.rename(site.path / "night"))
    turns = [
        turn for key in recording.manifest.pairs for each in recording.episodes(key) for turn in recording.turns(each)
    ]
    for _, exchange, tokens in turns:
        usage = json.loads(exchange.response)["usage"]
        assert (len(tokens.prompt), len(tokens.output)) == (usage["prompt_tokens"], usage["completion_tokens"])

    shutil.rmtree(site.outside / "hub")
    site.env |= {"HF_HUB_OFFLINE": "1", "PATH": f"{site.env['PATH']}:{vllm_venv / 'bin'}"}
    site.write("legs.toml", FRONTENDS)
    result = site.pytest("--leg=frontends", "--leg-from=night", "--leg-dir=run", "--leg-gate")
    counts = site.summary["cross_check"]
    assert (result.code, counts["turns"], counts["unchecked"]) == (0, len(turns), 0)
