"""The workflows pass actionlint, and the example's own scripts work in a repository like a gateway's."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from tests.support.site import BIN, ROOT, SUPPORT, environment_of
from tests.support.stacks import arm

pytestmark = pytest.mark.heavy
EXAMPLE = (ROOT / "examples/nightly.yml").read_text()
WORKFLOW = yaml.safe_load(EXAMPLE)
SPOILED = [sys.executable, SUPPORT / "spoiler.py", "adds_a_field"]
GH = """#!/bin/sh
# Stands for GitHub's `gh run list` and `gh run download ID`, over the folders in ../outside/nights.
if [ "$2" = list ]; then ls ../outside/nights; else cp -r "../outside/nights/$3" night; fi
"""


def run_step(site, job, name, **variables):
    (script,) = (step["run"] for step in WORKFLOW["jobs"][job]["steps"] if step.get("name") == name)
    path = f"{site.outside}:{environment_of('actionlint') / 'bin'}:{site.env['PATH']}"
    environment = site.env | {"PATH": path, "LEG": "night", "PYTEST_ADDOPTS": WORKFLOW["env"]["PYTEST_ADDOPTS"]}
    return subprocess.run(["bash", "-e", "-c", script], cwd=site.path, env=environment | variables).returncode


@pytest.mark.parametrize("workflow", ["examples/nightly.yml", "examples/pull-request.yml", ".github/workflows/ci.yml"])
def test_a_workflow_passes_actionlint_and_puts_no_expression_into_a_shell(workflow):
    tools = environment_of("actionlint") / "bin"
    linted = subprocess.run(
        [tools / "actionlint", f"-shellcheck={tools / 'shellcheck'}", workflow],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    scripts = re.findall(r"^( +)(?:- )?run: (.*(?:\n\1  .*)*)", (ROOT / workflow).read_text(), re.MULTILINE)

    assert (linted.returncode, linted.stdout) == (0, "")
    assert scripts
    assert not [script for _, script in scripts if "${{" in script]


def test_the_example_works_on_a_fork_and_tests_all_three_packages_of_the_checkout():
    assert "vars." not in EXAMPLE
    assert "./bindings/python ./crates/grpc_client/python ./grpc_servicer" in EXAMPLE
    assert " env.PYTHONPATH=" in EXAMPLE


def test_the_example_runs_a_leg_in_a_repository_whose_own_tests_cannot_be_imported(site):
    scripted = {"kind": "scripted"}
    site.leg(suite="conformance", domains="shapes", model="scripted-qwen", baseline=scripted, candidate=scripted)
    site.write("pytest.ini", "[pytest]\ntestpaths = e2e_test\naddopts = --reruns 2\n")
    for conftest in ("conftest.py", "e2e_test/conftest.py"):
        site.write(conftest, "import the_gateway_s_own_package\n")
    code = run_step(site, "leg", "Run the leg", ABGATE_VENV=str(BIN.parent), OVERRIDES="model=\nmax_cost=100\n")

    assert (code, site.summary["verdict"]["state"]) == (0, "parity")


def test_a_pull_request_is_held_against_the_newest_whole_night_of_the_same_suite(site):
    (site.outside / "gh").write_text(GH)
    (site.outside / "gh").chmod(0o755)
    newest_first = [
        ("bfcl", "parity"),
        ("tau2", "incomplete"),
        ("tau2", None),
        ("tau2", "regression"),
        ("tau2", "parity"),
    ]
    codes = []
    for number, (suite, state) in enumerate(newest_first):
        night = site.outside / f"nights/{number}"
        (night / "tokens").mkdir(parents=True)
        (night / "summary.json").write_text(json.dumps({"suite": suite, "verdict": {"state": state}}))
        codes.append(run_step(site, "recorded", "Fetch the newest whole night of τ²-bench"))

    assert codes == [1, 1, 1, 0, 0]
    assert "regression" in (site.path / "night/summary.json").read_text()


def test_the_pull_request_example_accepts_a_change_once_and_only_for_that_pull_request(site):
    example = (ROOT / "examples/pull-request.yml").read_text()
    scripts = {step.get("name"): step.get("run") for step in yaml.safe_load(example)["jobs"]["gate"]["steps"]}
    path = f"{BIN}:{site.env['PATH']}"
    environment = site.env | {"PATH": path, "GITHUB_STEP_SUMMARY": str(site.outside / "summary.md")}

    def shell(script, **variables):
        return subprocess.run(["bash", "-e", "-c", script], cwd=site.path, env=environment | variables).returncode

    commit = "git add intended.toml && git -c user.name=a -c user.email=a@example.test commit -qm a"
    arms = {"baseline": arm("smg"), "candidate": arm("smg") | {"gateway_command": SPOILED}}
    site.leg(name="builds", suite="conformance", domains="cuts", model="scripted-qwen", **arms)
    shell(f"git init -q && touch intended.toml && {commit}")

    assert len(example.splitlines()) < 50
    assert shell(scripts["Compare the builds"], BASE="HEAD") == 1
    assert shell(f"{scripts['Say how to accept the change']} mv gate/intended.toml . && rm -r gate && {commit}") == 0
    assert shell(f"{scripts['Compare the builds']} rm -r gate", BASE="HEAD~") == 0
    assert shell(scripts["Compare the builds"], BASE="HEAD") == 1
