"""The cross-check of real vLLM and real SMG on real τ², with real models' chat templates over scripted tokens."""

import json
import shutil

import pytest
import tokenizers

from tests.support.site import environment_of

pytestmark = pytest.mark.heavy
GLM_TOKENS = ["[gMASK]", "<sop>", "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>"]
SMALL = ["--leg-scripted", "--leg-set=model_cache=models", "--leg-set=tasks=3", "--leg-set=trials=1"]


@pytest.fixture
def stage(site, vllm_venv, smollm):
    """Stages a model's real template with SmolLM2's tokenizer, to which it adds the model's special tokens."""
    site.starter()
    site.env["PATH"] += f":{vllm_venv / 'bin'}"
    (templates,) = environment_of("templates").glob("lib/*/site-packages/trl/chat_templates")

    def stage(model, template, end, special=()):
        folder = site.path / "models" / model
        folder.mkdir(parents=True)
        source = next(smollm.glob("models--*SmolLM2-135M-Instruct/snapshots/*/tokenizer.json"))
        tokenizer = tokenizers.Tokenizer.from_file(str(source))
        tokenizer.add_special_tokens(list(special))
        tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": end}))
        shutil.copyfile(templates / template, folder / "chat_template.jinja")

    return stage


def checked(site, *arguments):
    """Check the run in `night` again, and return the exit code and the summary."""
    shutil.rmtree(site.folder, ignore_errors=True)
    return site.pytest(*arguments, "--leg-from=night", "--leg-dir=run", "--leg-gate").code, site.summary


def test_with_qwen_s_template_vllm_and_smg_are_equivalent_on_every_turn(site, stage):
    stage("Qwen/Qwen3.6-27B", "qwen3_6.jinja", "<|im_end|>")
    result = site.pytest("--leg=qwen3.6", *SMALL, "--leg-dir=run", "--leg-gate")
    counts = site.summary["cross_check"]

    assert (result.code, counts["equivalent"], counts["settings_differ"]) == (0, True, 0)
    assert counts["turns"] == sum(each["turns"] for each in site.episodes) > 50
    assert f"equivalent on all {counts['turns']} turns" in result.output


def test_with_glm_s_template_smg_1_13_writes_none_into_the_prompt_and_1_12_does_not(site, stage):
    stage("zai-org/GLM-5.2-FP8", "glm5_2.jinja", "<|endoftext|>", GLM_TOKENS)
    older = environment_of("smg-1.12") / "bin/smg"
    site.pytest("--leg=glm-5.2", *SMALL, "--leg-set=mode=shadow", "--leg-dir=run")
    night = site.summary
    site.folder.rename(site.path / "night")
    shutil.rmtree(site.path / "models")

    assert night["verdict"]["state"] == "regression"
    assert [(each["fault"], each["kind"]) for each in night["defects"]] == [
        ("prompt_changed", '"None" is added after "</think>"')
    ]
    code, summary = checked(
        site, "--leg=glm-5.2", "--leg-set=baseline.kind=recorded", f"--leg-set=candidate.gateway_command={older}"
    )
    assert (code, summary["defects"], summary["cross_check"]["equivalent"]) == (0, [], True)
    two_builds = ["baseline.kind=smg", f"baseline.gateway_command={older}", "baseline.tool_parser=glm47_moe"]
    code, summary = checked(site, "--leg=glm-5.2", *(f"--leg-set={each}" for each in two_builds))
    assert (code, summary["defects"]) == (1, night["defects"])
