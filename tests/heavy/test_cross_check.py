"""The cross-check of real vLLM and real SMG on real τ², with real models' chat templates over scripted tokens."""

import shutil
import subprocess

import pytest

from tests.support.site import environment_of
from tests.support.staging import GLM, QWEN, stage

pytestmark = pytest.mark.heavy
SMALL = ["--leg-scripted", "--leg-set=model_cache=models", "--leg-set=tasks=3", "--leg-set=trials=1"]

WRITE_HYBRID_CONFIG = """
import json, sys, transformers
end = json.load(open(sys.argv[1] + "/config.json"))["eos_token_id"]
config = transformers.AutoConfig.for_model("qwen3_5_text", architectures=["Qwen3_5ForCausalLM"], eos_token_id=end)
config.save_pretrained(sys.argv[1])
"""


@pytest.fixture(autouse=True)
def _starter_legs(site, vllm_venv, smollm):
    site.starter()
    site.env["PATH"] += f":{vllm_venv / 'bin'}"


def checked(site, *arguments):
    """Check the run in `night` again, and return the exit code and the summary."""
    shutil.rmtree(site.folder, ignore_errors=True)
    return site.pytest(*arguments, "--leg-from=night", "--leg-dir=run", "--leg-gate").code, site.summary


def test_with_qwen_s_template_vllm_and_smg_are_equivalent_on_every_turn(site, vllm_venv):
    stage(site.path / "models", QWEN)
    result = site.pytest("--leg=qwen3.6", *SMALL, "--leg-dir=run", "--leg-gate")
    counts = site.summary["cross_check"]

    assert (result.code, counts["equivalent"], counts["settings_differ"]) == (0, True, 0)
    assert counts["turns"] == sum(each["turns"] for each in site.episodes) > 50
    assert f"equivalent on all {counts['turns']} turns" in result.output

    # A night on real weights keeps the model's own config, and Qwen3.6's is that of a hybrid model.
    site.folder.rename(site.path / "night")
    for config in site.path.glob("night/model/*/config.json"):
        subprocess.run([vllm_venv / "bin/python", "-c", WRITE_HYBRID_CONFIG, config.parent], check=True)
    code, summary = checked(site, "--leg=qwen3.6", "-k", "airline")
    assert (code, summary["cross_check"]["equivalent"]) == (0, True)


def test_with_glm_s_template_smg_1_13_writes_none_into_the_prompt_and_1_12_does_not(site):
    stage(site.path / "models", GLM)
    older = environment_of("smg-1.12") / "bin/smg"
    site.pytest("--leg=glm-5.2", *SMALL, "--leg-set=mode=shadow", "--leg-dir=run")
    night = site.summary
    site.folder.rename(site.path / "night")
    shutil.rmtree(site.path / "models")

    assert night["verdict"]["state"] == "changed"
    assert [(each["fault"], each["kind"]) for each in night["defects"]] == [
        # vLLM holds GLM to a grammar whenever tools are sent, and SMG does not.
        ("settings_differ", "grammar differs (it is not set)"),
        ("prompt_changed", '"None" is added after "</think>"'),
    ]
    code, summary = checked(
        site, "--leg=glm-5.2", "--leg-set=baseline.kind=recorded", f"--leg-set=candidate.gateway_command={older}"
    )
    assert summary["cross_check"]["prompt_differs"] == 0
    assert (code, [each["kind"] for each in summary["defects"]]) == (1, ["the role is in several chunks"])
    two_builds = ["baseline.kind=smg", f"baseline.gateway_command={older}", "baseline.tool_parser=glm47_moe"]
    code, summary = checked(site, "--leg=glm-5.2", *(f"--leg-set={each}" for each in two_builds))
    assert (code, [each for each in summary["defects"] if each["fault"] == "prompt_changed"]) == (
        1,
        night["defects"][1:],
    )
