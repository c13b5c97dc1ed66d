"""Programs written against release 3f3443d keep working.

`examples/` holds the programs that its manual printed or pointed to. Neither they nor this file may change.
"""

import importlib
import shlex
import shutil
from pathlib import Path

import pytest

import pytest_abgate

EXAMPLES = Path(__file__).with_name("examples")
NAMES = {
    "pytest_abgate": "compare",
    "pytest_abgate.arms.kind": "Kind Launch Place Step local_url",
    "pytest_abgate.errors": "InputError RunError",
    "pytest_abgate.hooks": "pytest_abgate_arm_kinds pytest_abgate_suites",
    "pytest_abgate.legs.schema": "Arm Leg",
    "pytest_abgate.legs.values": "Words",
    "pytest_abgate.records": "Harness",
    "pytest_abgate.scripted.cue": "Cue ToolCall",
    "pytest_abgate.scripted.families": "FAMILIES",
    "pytest_abgate.scripted.family": "Family as_json",
    "pytest_abgate.suites.suite": "Catalog Order Played Player Seat Suite Task",
}
ALL_FIXTURES = """
def test_attributes(baseline_arm, candidate_arm, abgate_summary):
    assert (baseline_arm.name, candidate_arm.name, candidate_arm.model) == ("command", "llama", "m")
    assert (candidate_arm.gpus, candidate_arm.base_url[-3:]) == ([], "/v1")
    assert abgate_summary["overall"]["pass1"]["baseline"] == abgate_summary.overall.pass1.baseline == 1
"""


@pytest.mark.parametrize("module", NAMES)
def test_each_import_path_has_its_names(module):
    imported = importlib.import_module(module)

    assert [name for name in NAMES[module].split() if not hasattr(imported, name)] == []


def test_compare_gives_the_verdict_of_the_manual():
    verdict = pytest_abgate.compare(
        {"retail": {"0": [1, 1], "1": [1, 0]}},
        {"retail": {"0": [1, 0], "1": [0, 0]}},
        tolerance=0.02,
    )

    assert (verdict.state, verdict.comparison.overall.pass1.delta) == ("inconclusive", -0.5)
    assert verdict.reasons
    assert pytest_abgate.compare({"retail": {"0": [1]}}, {"retail": {"0": [None]}}).state == "incomplete"
    with pytest.raises(ValueError, match="tasks"):
        pytest_abgate.compare({"retail": {"0": [1]}}, {"retail": {"1": [1]}})


def test_a_kind_in_conftest_a_suite_behind_an_entry_point_and_the_fixtures_work_together(site):
    shutil.copy(EXAMPLES / "llama.py", site.path / "conftest.py")
    site.write("checks.py", (EXAMPLES / "checks.py").read_text() + ALL_FIXTURES)
    site.write("installed/echo.py", (EXAMPLES / "echo.py").read_text())
    site.write("installed/echo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: echo\nVersion: 1\n")
    site.write("installed/echo-1.dist-info/entry_points.txt", "[abgate]\necho = echo\n")
    site.write("bin/llama-server", f'#!/bin/sh\nexec {shlex.join(site.candidate.command)} "$@"\n').chmod(0o755)
    site.env |= {"PATH": f"{site.path / 'bin'}:{site.env['PATH']}", "PYTHONPATH": str(site.path / "installed")}
    arms = {"baseline": site.baseline.arm(), "candidate": {"kind": "llama", "threads": 3}}
    site.leg(suite="echo", domains=["all"], tasks=2, trials=1, model="m", checks="checks.py", **arms)
    result = site.run("-v")

    assert (result.code, result.counts) == (0, {"passed": 7})
    assert "legs.toml::night::all::task-1.t0 PASSED" in result.output
    assert site.candidate.starts[0]["argv"][2:8] == ["-m", "m", "-t", "3", "--host", "127.0.0.1"]
    assert "llama-server -m m -t 3" in site.abgate("legs", "night").output


def test_a_suite_with_a_simulated_user_and_keys_of_its_own_scores_and_loses_pairs(site):
    hook = "\n\ndef pytest_abgate_suites():\n    return [Quiz()]\n"
    site.write("conftest.py", (EXAMPLES / "quiz.py").read_text() + hook)
    arms = {"baseline": site.baseline.arm(), "candidate": site.candidate.arm()}
    site.leg(suite="quiz", task_ids="a, b, c", trials=1, model="m", replay_turns=0, user="scripted", **arms)
    site.candidate.set(fault="empty_reply", match="retail/b/")
    result = site.run()

    assert (result.code, result.counts) == (0, {"passed": 3, "xfailed": 1})
    assert [(each["task"], each["cause"]) for each in site.summary["lost"]] == [("b", "empty_reply")]
    assert site.run("--leg-set", "domains=banking").code == 4
