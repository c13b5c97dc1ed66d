"""Families that come from the real chat templates in trl's wheel."""

import shutil

import pytest

from pytest_abgate.scripted.cue import Output, ToolCall
from tests.support.site import environment_of
from tests.support.staging import real_templates
from tests.support.templates import MARKUPS, arm_of, family_or_reason, plain_call, write_leg

pytestmark = pytest.mark.heavy


def test_most_templates_give_a_family_that_writes_a_call_and_the_others_a_reason():
    outcomes = [family_or_reason(path) for path in real_templates().values()]
    families = [each for each in outcomes if not isinstance(each, str)]
    call = Output(calls=(ToolCall("find", {"sku": "A-7"}),))

    assert len(families) >= 75
    assert all(each.startswith("it ") for each in outcomes if isinstance(each, str))
    assert all("find" in family.write(call) and "A-7" in family.write(call) for family in families)


def test_a_model_that_does_not_reason_writes_no_think_block():
    family = family_or_reason(real_templates()["llama3_1"])
    output = Output("Hm.", calls=(ToolCall("find", {"sku": "7"}),))

    assert family.write(output) == '{"name": "find", "parameters": {"sku": "7"}}'


@pytest.mark.parametrize("name", ["Llama 3.1", "DeepSeek-V4.1", "GLM-4.5", "Mistral Medium 3.5"])
def test_a_plain_call_passes_on_a_real_frontend_with_its_own_parser(site, smollm, name):
    assert plain_call(site, MARKUPS[name]) == []


@pytest.mark.parametrize("name", ["Llama 3.1", "Qwen3.6"])
def test_an_arm_against_itself_shows_no_difference(site, name):
    arm = arm_of(MARKUPS[name])
    write_leg(site, MARKUPS[name].template, baseline=arm, candidate=arm, domains="formats, stops, thinking, history")
    result = site.run("--leg-gate", "-k", "whole")

    assert (result.code, site.summary["verdict"]["state"]) == (0, "parity")
    assert {each["status"] for each in site.summary["defects"]} <= {"shared"}


def test_smg_1_13_fails_against_1_12_with_glm_s_template_until_that_is_known(site):
    newer = arm_of(MARKUPS["GLM-5.2"])
    older = newer | {"gateway_command": [environment_of("smg-1.12") / "bin/smg"]}
    write_leg(site, "glm5_2", baseline=older, candidate=newer, domains="requests, history")

    def gate(*options):
        shutil.rmtree(site.folder, ignore_errors=True)
        return site.run("--leg-gate", "-k", "whole", *options).code

    assert gate() == 1
    assert '"None" is added after "</think>"' in [each["kind"] for each in site.summary["defects"]]
    site.write("known.toml", site.abgate("known", "run").output)
    assert gate("--leg-set=cases=known.toml") == 0
    assert gate("--leg-set=cases=known.toml", "--leg-set=candidate.reasoning_parser=kimi") == 1
