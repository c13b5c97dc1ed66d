"""What a user reads after a run: outcomes, exit codes and reports."""

import re
import shlex

import pytest

from tests.support.site import wait_for

LOSES_TASK_1 = {"fault": "markup_in_content", "match": "retail/1/"}


def properties(case):
    return {each.get("name"): each.get("value") for each in case.iter("property")}


def test_a_healthy_night_passes_and_writes_every_report(site):
    site.quiz(trials=2, domains="retail, airline")
    result = site.run("-v")

    assert (result.code, result.counts) == (0, {"passed": 13})
    assert "legs.toml::night::airline::task-2.t1 PASSED" in result.output
    assert "legs.toml::night::verdict PASSED" in result.output
    assert re.search(r"overall +6 +pass\^1 +100.0 +100.0 +\+0.0", result.output)
    assert "no regression found" in result.output
    summary = site.summary
    assert (summary["format"], summary["leg"], summary["verdict"]["state"]) == (2, "night", "inconclusive")
    assert summary["baseline"]["scores"]["retail"] == {"pass1": 1, "passk": 1, "n_tasks": 3, "n_sims": 6}
    assert summary["baseline"].keys() == summary["candidate"].keys()
    assert summary["per_domain"][0]["n"]["candidate"] == {"tasks": 3, "sims": 6}
    assert summary["overall"]["n"] == {"baseline": 12, "candidate": 12}
    assert summary["overall"]["passk"]["low"] < 0 < summary["overall"]["passk"]["high"]
    assert summary["incomplete"] == {}
    assert properties(site.junit()["task-0.t0"]).items() >= {"baseline_reward": "1", "candidate_reward": "1"}.items()
    for report in ("summary.md", "summary.json", "junit.xml", "report.html"):
        assert "no real model was scored" not in (site.folder / report).read_text()
        assert "The scripted model played the user simulator. The agent was not" in (site.folder / report).read_text()
    assert (summary["scripted"], summary["scripted_parties"]) == (False, ["user"])
    assert {path.name for path in site.folder.iterdir()} == {
        *("manifest.json", "episodes.jsonl", "wire", "transcripts", "logs"),
        *("summary.md", "summary.json", "junit.xml", "report.html"),
    }


FREES_OFTEN = """
from pytest_abgate.plugin import session

session._FREE_EVERY = 2

def pytest_sessionfinish(session):
    print("items left:", *sorted(item.name for item in session.items))
"""


@pytest.mark.slow
def test_a_large_leg_frees_its_passed_pairs_and_still_reports_them_all(site):
    site.quiz(tasks=4)
    site.candidate.set(**LOSES_TASK_1)
    site.write("conftest.py", (site.path / "conftest.py").read_text() + FREES_OFTEN)
    result = site.run()

    assert "items left: task-1.t0 verdict" in result.output
    assert result.counts == {"passed": 4, "xfailed": 1}
    assert len(site.junit()) == 5
    assert site.pytest("--leg=night", "--lf").counts == {"xfailed": 1, "deselected": 3}
    assert len(set(re.findall(r"PASSED \S+task-\d", site.pytest("--leg=night", "-rp").output))) == 3


@pytest.mark.parametrize(
    ("options", "code", "counts"),
    [
        ((), 0, {"xfailed": 9}),
        (("--leg-gate",), 1, {"xfailed": 8, "failed": 1}),
        (("--runxfail",), 1, {"failed": 9}),
    ],
)
def test_a_regression_informs_unless_it_is_gated(site, options, code, counts):
    site.quiz(tasks=8)
    site.candidate.set(fault="markup_in_content")
    result = site.run(*options)

    assert (result.code, result.counts) == (code, counts)
    assert "markup_in_content: 8 of 8 lost pairs; first at retail task-0.t0, turn 1" in result.output
    assert site.summary["verdict"]["state"] == "regression"


def test_pairs_that_both_fail_or_only_the_baseline_fails_pass(site):
    site.quiz()
    site.baseline.set(fault="another_choice")
    site.candidate.set(fault="another_choice", match="retail/1/")
    result = site.run("-v")

    assert result.counts == {"passed": 4}
    assert "task-1.t0 PASSED (both 0)" in result.output
    assert properties(site.junit()["task-2.t0"])["outcome"] == "won"


@pytest.mark.slow
def test_the_printed_command_and_lf_rerun_only_the_lost_pair(site):
    site.quiz(tasks=1)
    site.candidate.set(**LOSES_TASK_1)
    first = site.pytest("--leg", "night", "--leg-set", "tasks=4")
    latest = (site.path / "abgate-runs/night/latest").resolve()
    command = re.search(r"^ +(pytest .*)$", first.output, re.MULTILINE)[1]

    assert command == "pytest legs.toml::night::retail::task-1.t0 --leg-set tasks=4"
    for arguments in (shlex.split(command)[1:], ["--leg", "night", "--leg-set", "tasks=4", "--lf"]):
        before = len(site.baseline.requests)
        rerun = site.pytest(*arguments)
        assert (rerun.code, rerun.counts["xfailed"], rerun.counts.get("passed")) == (0, 1, None)
        assert "verdict: none" in rerun.output
        assert len(site.baseline.requests) - before == 3
    assert (site.path / "abgate-runs/night/latest").resolve() == latest


def test_lf_runs_nothing_of_a_leg_that_lost_nothing(site):
    site.quiz({"name": "other"})
    site.candidate.set(**LOSES_TASK_1)
    site.run()
    result = site.pytest("--leg", "other", "--lf")

    assert result.code == pytest.ExitCode.NO_TESTS_COLLECTED
    assert len(site.baseline.starts) == 1


def test_k_selects_a_domain_even_in_a_folder_named_after_another(site):
    site.quiz(domains=["retail", "airline"], tasks=2)
    site.write("retail-ci/legs.toml", (site.path / "legs.toml").read_text())
    result = site.run("--legs-file", "retail-ci/legs.toml", "-k", "retail")

    assert result.counts == {"passed": 3, "deselected": 2}
    assert {episode["domain"] for episode in site.episodes} == {"retail"}
    assert [each["domain"] for each in site.summary["per_domain"]] == ["retail"]


def test_junitxml_and_html_work_as_usual_and_the_folder_gets_its_copies(site):
    site.quiz()
    site.run("--junitxml=out/j.xml", "--html=out/r.html")

    assert site.junit(site.path / "out/j.xml").keys() == site.junit().keys() >= {"verdict"}
    assert (site.folder / "report.html").read_text() == (site.path / "out/r.html").read_text()
    assert (site.folder / "assets/style.css").exists()


def test_the_page_has_both_transcripts_and_model_text_stays_text(site):
    site.quiz(tasks=1)
    site.candidate.set(say="<script>alert(1)</script>\x1b[2J\n::error::x </think> [a](b) \ud83d")
    result = site.run("-rx")
    page = (site.folder / "report.html").read_text()
    fragment = page[page.index('<details class="pair" id="retail::task-0.t0">') : page.index('id="abgate-opened"')]

    assert "get_order(" in fragment
    assert "&lt;script&gt;alert(1)" in fragment
    assert "<script>alert" not in fragment + page
    assert "\x1b" not in fragment + result.output
    assert not re.search(r"^\s*::", result.output, re.MULTILINE)
    assert "</think>" not in (site.folder / "summary.md").read_text()
    assert "verdict" in site.junit()


def test_progress_comes_as_plain_lines_off_a_terminal(site):
    site.quiz(tasks=4, concurrency=1)
    site.baseline.set(hold=True, match="retail/1/")
    run = site.start_leg()
    wait_for(lambda: re.search(r"^abgate: \[\w+\] baseline 1/4 done, \d in flight; .* left$", run.output, re.MULTILINE))
    site.baseline.set()

    assert "\x1b" not in run.finish().output


def test_slots_stay_full_across_domains(site):
    site.quiz(domains=["retail", "airline"], tasks=8, concurrency=16)
    site.baseline.set(gather=16)
    site.run()

    assert max(request["in_flight"] for request in site.baseline.requests) == 16
