"""`abgate explore` on real SMG, and the `strict` key."""

import itertools
import subprocess
import tomllib

import pytest

from pytest_abgate.host.programs import own_program
from tests.support.site import wait_for

SMG = {"kind": "smg", "tool_parser": "qwen_xml", "reasoning_parser": "qwen3"}
LEG = {"suite": "conformance", "model": "scripted-qwen", "candidate": SMG}


def first_cases(seed, folder):
    command = own_program("suites.conformance.generator", str(seed))
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=folder) as generator:
        cases = list(itertools.islice(generator.stdout, 25))
        generator.kill()
    return cases


@pytest.mark.slow
def test_the_same_seed_gives_the_same_cases(tmp_path):
    first = first_cases(1, tmp_path)

    assert len(first) == 25
    assert first == first_cases(1, tmp_path) != first_cases(2, tmp_path)


@pytest.mark.slow
def test_explore_shrinks_a_defect_of_smg_to_one_argument_and_its_case_fails_the_gate(site):
    site.leg(**LEG, baseline={"kind": "scripted"})
    exploring = site.start("abgate", "explore", "night", "--seed=1", "--seconds=600", "--out=found.toml")
    exploring.wait_for_output("altered_value")
    wait_for(lambda: "# altered_value" in (site.path / "found.toml").read_text())
    exploring.process.terminate()
    exploring.finish()
    text = (site.path / "found.toml").read_text()
    (case,) = tomllib.loads("#" + text.partition("# altered_value")[2].partition("\n# ")[0])["case"]

    assert len(case["calls"]) == 1
    assert site.run("--leg-gate", "--leg-set=cases=found.toml", "--leg-set=domains=custom").code == 1
    assert "altered_value" in [each["fault"] for each in site.summary["defects"]]


@pytest.mark.parametrize(
    ("keys", "state"),
    [({"baseline": SMG}, "parity"), ({"baseline": SMG, "strict": True}, "regression"), ({}, "regression")],
)
@pytest.mark.slow
def test_a_defect_that_both_arms_have_fails_only_a_strict_leg_and_a_lone_candidate_is_strict(site, keys, state):
    site.leg(**LEG, **keys, domains="values")
    site.run("-k", "whole and (quoted or digits)")

    assert site.summary["verdict"]["state"] == state
    assert "quotes were stripped" in [each["kind"] for each in site.summary["defects"]]
