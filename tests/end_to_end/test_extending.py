"""The manual's own suite, kind and fault check, which its conftest.py registers by importing their hooks."""

import shlex
import shutil

import pytest

from tests.support.site import ROOT

CHECKS = """
def test_answers(arm):
    reply = arm.client.chat.completions.create(model=arm.model, messages=[{"role": "user", "content": "Hi"}])
    assert reply.choices[0].message.content


def test_floor(abgate_summary):
    assert abgate_summary.overall.pass1.candidate >= 0.7


def test_attributes(baseline_arm, candidate_arm, abgate_summary):
    assert (baseline_arm.name, candidate_arm.name, candidate_arm.model) == ("command", "llama", "m")
    assert (candidate_arm.gpus, candidate_arm.base_url[-3:]) == ([], "/v1")
    assert abgate_summary["overall"]["pass1"]["baseline"] == abgate_summary.overall.pass1.baseline == 1
"""


@pytest.fixture(autouse=True)
def _example(site):
    shutil.copytree(ROOT / "examples" / "extending", site.path, dirs_exist_ok=True)


def test_the_suite_scores_and_the_fault_check_names_the_cause(site):
    result = site.pytest("--leg", "sums", "--leg-dir=run")

    assert (result.code, site.summary["verdict"]["state"]) == (0, "regression")
    assert site.summary["overall"]["pass1"]["baseline"] == 1
    assert {each["cause"] for each in site.summary["lost"]} == {"apology"}


def test_abgate_sees_the_kind_and_the_core_gives_it_its_gpus(site):
    output = site.abgate("legs", "sums-llama", "--set", "candidate.gpus=[3]").output
    (command,) = (line for line in output.splitlines() if "llama-server" in line)

    assert "CUDA_VISIBLE_DEVICES=3" in shlex.split(command)


@pytest.mark.slow
def test_a_kind_in_conftest_a_suite_behind_an_entry_point_and_the_fixtures_work_together(site):
    site.write("checks.py", CHECKS)
    site.write("installed/echo.py", (ROOT / "benchmarks" / "echo.py").read_text())
    site.write("installed/echo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: echo\nVersion: 1\n")
    site.write("installed/echo-1.dist-info/entry_points.txt", "[abgate]\necho = echo\n")
    site.write("bin/llama-server", f'#!/bin/sh\nexec {shlex.join(site.candidate.command)} "$@"\n').chmod(0o755)
    site.env |= {"PATH": f"{site.path / 'bin'}:{site.env['PATH']}", "PYTHONPATH": str(site.path / "installed")}
    arms = {"baseline": site.baseline.arm(), "candidate": {"kind": "llama", "gguf": "m.gguf", "threads": 3}}
    site.leg(suite="echo", domains=["all"], tasks=2, trials=1, model="m", checks="checks.py", **arms)
    result = site.run("-v")

    assert (result.code, result.counts) == (0, {"passed": 7})
    assert "legs.toml::night::all::task-1.t0 PASSED" in result.output
    assert site.candidate.starts[0]["argv"][2:8] == ["--model", "m.gguf", "--alias", "m", "--threads", "3"]
    assert "llama-server --model m.gguf" in site.abgate("legs", "night").output
