"""Sweeps, shards, floors, `collect` and GitHub's pages."""

import json
import re
import shutil
import signal

import pytest

from tests.support.site import ROOT, wait_for

REFUSING = ["sh", "-c", "echo 'serve: error: unrecognized arguments: --old-flag' >&2; exit 2"]


def night(site, name="night.json"):
    return {each["leg"]: each for each in json.loads((site.path / name).read_text())["legs"]}


@pytest.mark.slow
def test_a_failure_cancels_no_sibling_and_a_resume_redoes_only_what_is_unfinished(site):
    cells = [{"name": "good"}, *({"name": name, "candidate.command": REFUSING} for name in "ab"), {"domains": ["nope"]}]
    site.quiz(matrix=cells, runner="h100", tasks=1)
    site.env["GITHUB_STEP_SUMMARY"] = str(site.write("step.md", "earlier\n"))
    result = site.abgate("sweep", "night", "--json", "night.json", "--html", "night.html")
    whole, legs = json.loads((site.path / "night.json").read_text()), night(site)

    assert result.code == 1
    assert [each["status"] for each in legs.values()] == ["could not run", "could not run", "ok", "could not run"]
    assert [(each["legs"], each["phase"]) for each in whole["failures"]] == [
        (["night-a", "night-b"], "starting"),
        (["night-nope"], "checking"),
    ]
    assert whole["failures"][0]["line"] == "serve: error: unrecognized arguments: --old-flag"
    assert "remedy: This version has no such flag" in result.output
    assert whole["runners"]["h100"]["rate"] == 0.25
    assert re.findall(r"^(earlier|## .*)", (site.path / "step.md").read_text(), re.MULTILINE) == [
        "earlier",
        "## 4 legs: 3 could not run, 1 inconclusive",
    ]

    asked = len(site.candidate.requests)
    site.quiz(matrix=[{"name": "good"}, {"name": "a"}], runner="h100", tasks=1)
    again = site.abgate("sweep", "night", "--resume")
    assert (again.code, len(site.candidate.requests), "night-good: finished before" in again.output) == (
        0,
        2 * asked,
        True,
    )


@pytest.mark.slow
def test_a_cell_that_is_late_or_killed_is_not_blamed_on_the_last_line_of_its_log(site):
    def cell(name, script, **keys):
        return {"name": name, "candidate.command": ["sh", "-c", f"echo 'Loading shard {name}'; {script}"], **keys}

    site.quiz(matrix=[cell("a", "sleep 999"), cell("b", "sleep 999"), cell("c", "kill -9 $$")], tasks=1)
    sweep = site.start("abgate", "sweep", "night", "--json", "night.json", "--jobs", "3")
    sweep.wait_for_output("night-c: could not run")
    wait_for(lambda: len(list(site.path.glob("abgate-runs/night-[ab]/latest/logs/candidate-command.log"))) == 2)
    wait_for(
        lambda: all('"reward":1' in each.read_text() for each in site.path.glob("*/night-[ab]/latest/episodes.jsonl"))
    )
    site.skip_time(1800)
    result = sweep.finish()
    failures = json.loads((site.path / "night.json").read_text())["failures"]

    assert [(each["cause"], each["legs"]) for each in failures] == [
        ("not ready in time", ["night-a", "night-b"]),
        ("killed by SIGKILL", ["night-c"]),
    ]
    assert re.search(
        r"within 1800 s: .* shard a .*\)\.\n  remedy: Raise startup_timeout.*download-kernels", result.output
    )


@pytest.mark.slow
def test_an_interrupted_sweep_stops_its_legs_and_does_not_take_last_night_for_tonight(site):
    site.quiz(matrix={"tasks": [1, 2]})
    site.abgate("sweep", "night-tasks2")
    site.candidate.set(hold=True)
    asked = len(site.candidate.requests)
    sweep = site.start("abgate", "sweep", "night", "--jobs", "1")
    wait_for(lambda: len(site.candidate.requests) > asked)
    sweep.process.send_signal(signal.SIGINT)

    assert (sweep.finish().code, site.processes()) == (130, [])
    result = site.abgate("collect", "abgate-runs", "--json", "night.json", "--expect", "night-tasks1,other")
    assert result.code == 1
    assert [each["status"] for each in night(site).values()] == ["could not run", "never reported", "never reported"]
    assert re.search(r"trend: night-tasks2\n.*\n.* inconclusive .*\n.* never reported", result.output)
    site.candidate.set()
    assert site.abgate("sweep", "night", "--resume").code == 0


@pytest.mark.slow
def test_a_resume_takes_no_other_leg_s_run_for_its_own_and_failed_checks_fail_the_sweep(site):
    site.quiz(tasks=1)
    site.abgate("sweep", "night")
    site.quiz(tasks=2, checks=[site.write("test_mine.py", "def test_mine(): assert 1 == 2")])
    result = site.abgate("sweep", "night", "--resume")

    assert "starting afresh, since tasks was 1 and is now 2" in result.output
    assert (result.code, "night: checks failed: test_mine: assert 1 == 2" in result.output) == (1, True)


def test_nothing_to_collect_is_an_error(site):
    result = site.abgate_in_process("collect", ".")

    assert (result.code, "nothing to collect" in result.output) == (4, True)


@pytest.mark.slow
def test_three_shards_joined_give_the_figures_of_the_unsplit_run(site):
    site.quiz(tasks=8, trials=2, domains=["retail", "airline"], replay_turns=12)
    site.candidate.set(fault="call_in_reasoning", match="retail")
    runs = [
        site.start("pytest", "--leg=night", f"--leg-shard={number}/3", f"--leg-dir=parts/{number}")
        for number in (1, 2, 3)
    ]
    outputs = [run.finish() for run in runs]
    site.run()
    result = site.abgate_in_process("report", "parts/2", "parts/3", "parts/1", "--out", "joined")
    joined, whole = json.loads((site.path / "joined/summary.json").read_text()), site.summary

    assert [each.code for each in (*outputs, result)] == [0] * 4
    assert "no verdict: this is shard 1/3" in outputs[0].output
    assert whole["verdict"]["state"] == "regression"
    for key in ("verdict", "per_domain", "overall", "coverage", "lost", "replay"):
        assert joined[key] == whole[key]
    for key in ("scores", "faults", "tokens"):
        assert joined["candidate"][key] == whole["candidate"][key]
    assert site.junit(site.path / "joined/junit.xml").keys() == site.junit().keys()
    assert site.abgate_in_process("show", "joined", "retail::task-1.t1").code == 0

    collected = site.abgate("collect", "parts")
    assert (collected.code, "1 leg: 1 regressed" in collected.output) == (0, True)
    gap = site.abgate_in_process("report", "parts/1", "parts/3")
    assert (gap.code, "shard 2/3 of night is missing" in gap.output) == (4, True)
    shutil.copytree(site.path / "parts/2", site.path / "parts/again")
    tonight = site.path / "parts/again/manifest.json"
    tonight.write_text(re.sub(r'"started": "\d{4}', '"started": "2999', tonight.read_text()))
    assert "1 leg: 1 never reported" in site.abgate("collect", "parts").output
    overlap = site.abgate_in_process("report", "parts")
    assert (overlap.code, "overlap: both are shard 2/3" in overlap.output) == (4, True)


def test_report_rebuilds_the_same_reports_and_keeps_the_users_own_tests(site):
    site.quiz(checks=[site.write("test_mine.py", "def test_mine(): assert False")])
    site.candidate.set(fault="empty_reply", match="retail/1")
    site.run()

    def outcomes():
        return {name: [(each.tag, each.get("type")) for each in case] for name, case in site.junit().items()}

    before, cases = site.summary, outcomes()
    (site.folder / "summary.json").unlink()

    assert site.abgate_in_process("report", "run").code == 0
    assert (site.summary, outcomes()) == (before, cases)
    assert 'id="retail::task-1.t0"' in (site.folder / "report.html").read_text()


@pytest.mark.slow
def test_a_lone_candidate_is_judged_by_its_floor(site):
    site.write("test_mine.py", "def test_each(arm): assert arm.name")
    site.quiz(baseline=False, tasks=4, min_score=0.75, replay_turns=5, checks=["test_mine.py"])
    site.candidate.set(say="No.", match="retail/1")
    result = site.run()

    assert (result.code, result.counts["passed"], result.counts["skipped"]) == (0, 6, 1)
    assert (site.summary["verdict"]["state"], site.summary["baseline"], site.baseline.starts) == ("parity", None, [])
    assert site.summary["overall"]["pass1"] == {
        "baseline": None,
        "candidate": 0.75,
        "delta": None,
        "low": None,
        "high": None,
    }
    assert site.abgate_in_process("show", "run", "task-1.t0").code == 0

    higher = site.run("--leg-resume", "--leg-set", "min_score.retail=0.8", "--leg-gate")
    assert (higher.code, "the candidate's 0.75 is under its min_score of 0.8" in higher.output) == (1, True)
    assert "has no min_score" in site.run("--leg-set", "min_score={}").output


def test_a_floor_fails_arms_that_are_equally_bad_and_log_text_is_no_workflow_command(site):
    site.quiz(min_score=0.9, tasks=2)
    site.env["GITHUB_STEP_SUMMARY"] = str(site.path / "step.md")
    site.baseline.set(say="No.", match="retail/1")
    site.candidate.set(status=400, body="100%0A\n::add-mask::x\r::error::y ##[error]z")
    commands = [line for line in site.run("-rx").output.splitlines() if line.lstrip().startswith("::") or "##[" in line]

    assert site.summary["verdict"]["state"] == "regression"
    assert commands[0].startswith("::warning title=night%3A regression::retail: the candidate's 0 is under")
    assert all(line.startswith("::warning title=night%3A regression::") for line in commands)
    assert "**Verdict: regression**" in (site.path / "step.md").read_text()


def test_the_github_matrix_holds_the_nightly_legs_or_those_that_are_named(site):
    site.starter()
    nightly = json.loads(site.abgate_in_process("legs", "--github-matrix", "--", "").output)["include"]
    example = ROOT / "examples/deepseek-r1.toml"
    named = site.abgate_in_process("legs", "--github-matrix", "dsr1", "--legs-file", example)

    assert [each["runner"] for each in nightly] == ["4-gpu-h100"] * 2 + ["blackwell"] * 4 + ["4-gpu-h100"] + [
        "blackwell"
    ] * 3
    assert [each["name"] for each in json.loads(named.output)["include"]] == ["dsr1-tp4", "dsr1-tp4-ep4-dpa"]
