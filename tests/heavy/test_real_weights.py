"""Real τ² on real weights, through real SGLang and real SMG."""

import huggingface_hub
import pytest
from huggingface_hub.errors import HfHubHTTPError

from tests.support.site import environment_of, wait_for

pytestmark = pytest.mark.heavy
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_the_real_demo_downloads_its_model_and_ends_with_a_verdict(site):
    try:
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(MODEL, "model.safetensors"))
    except HfHubHTTPError as error:
        if error.response.status_code not in (401, 403, 404):
            raise
        pytest.skip(f"the hub refuses SmolLM2's weights: {error}")
    site.starter()
    site.env |= {"HF_HUB_OFFLINE": "0", "HF_HOME": str(site.outside / "hub")}
    run = site.start("pytest", "--leg", "demo-real", "--leg-dir=run", f"--leg-set=venv={environment_of('sglang')}")
    wait_for(lambda: site.episodes or run.process.poll() is not None, 900)
    addresses = site.addresses()
    result, summary = run.finish(), site.summary

    # A real server does not repeat itself, so the scores are left open.
    assert (result.code, summary["verdict"]["state"], summary["coverage"]["scored"]) == (0, "inconclusive", 2)
    assert (summary["scripted"], summary["scripted_parties"]) == (False, ["user"])
    assert "no real model was scored" not in result.output
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert not list(site.outside.parent.glob("locks/gpu-*"))
    for role in ("baseline", "candidate"):
        assert "http_error" not in summary[role]["faults"]
        # The policy alone is under 2,000 tokens, so only a prompt with the tools is this long.
        assert summary[role]["tokens"]["prompt"] > 2 * 4000
