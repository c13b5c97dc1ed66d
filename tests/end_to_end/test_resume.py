"""No finished episode is lost, none is played twice, and no folder is mistaken for another."""

import json
import signal
from collections import Counter

import pytest

from tests.support.site import wait_for


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def interrupted(site, number=signal.SIGINT, **keys):
    """A run in which the candidate has finished two of four episodes, and the baseline all."""
    site.quiz(**{"tasks": 4, "concurrency": 1} | keys)
    site.candidate.set(hold=True, match="retail/2/")
    run = site.start_leg()
    wait_for(lambda: len(site.scored()) == 6 and "retail/2/" in str(site.candidate.requests[-1]))
    run.process.send_signal(number)
    result = run.finish()
    site.candidate.set()
    return result


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_is_incomplete_and_resumes_with_only_what_is_missing(site, number):
    result = interrupted(site, number)

    assert (result.code, result.counts) == (2, {"passed": 2, "failed": 1})
    assert site.summary["verdict"]["state"] == "incomplete"
    assert site.junit()["verdict"].find("failure").text.startswith("incomplete: interrupted by")
    assert "Incomplete: this run gives no verdict" in (site.folder / "report.html").read_text()

    with (site.folder / "episodes.jsonl").open("a") as journal:
        journal.write('{"arm": "candidate", "dom')
    resumed = site.run("--leg-resume")
    assert (resumed.code, resumed.counts) == (0, {"passed": 5})
    assert (len(site.baseline.starts), len(site.candidate.starts)) == (1, 2)
    assert set(Counter((each["arm"], each["task"]) for each in site.episodes).values()) == {1}
    assert site.summary["overall"]["n"] == {"baseline": 4, "candidate": 4}


@pytest.mark.slow
def test_a_finished_folder_is_refused_and_resuming_it_starts_nothing(site):
    site.quiz()
    site.run()
    before = snapshot(site.folder)
    site.candidate.set(status=500, probes=True)
    again = site.run()

    assert again.code == 4
    assert "already holds a run" in again.output
    assert snapshot(site.folder) == before
    assert site.run("--leg-resume").counts == {"passed": 4}
    assert len(site.candidate.starts) == 1


@pytest.mark.slow
def test_resume_finds_the_latest_run_and_keeps_its_selection(site):
    site.quiz(domains=["retail", "airline"])
    assert site.pytest("--leg", "night", "--leg-resume").code == 4
    site.candidate.set(exit=1, after=4)
    site.pytest("--leg", "night", "-k", "airline")
    site.candidate.set()

    assert site.pytest("--leg", "night", "--leg-resume").counts == {"passed": 4, "deselected": 3}
    assert len(list((site.path / "abgate-runs/night").glob("2*"))) == 1


@pytest.mark.slow
def test_resume_refuses_naming_each_difference_and_changes_nothing(site):
    site.quiz()
    site.run()
    path = site.folder / "manifest.json"
    original = path.read_text()
    before = snapshot(site.folder)

    changed = site.run("--leg-resume", "--leg-set", "candidate.tool_parser=other", "--leg-set", "sampling.top_k=1")
    assert changed.code == 4
    assert 'candidate.tool_parser was null and is now "other"; sampling.top_k was null and is now 1' in changed.output
    assert snapshot(site.folder) == before

    manifest = json.loads(original)
    manifest["harness"]["version"], manifest["tasks"]["retail"] = "0.9", "older"
    path.write_text(json.dumps(manifest))
    assert (
        "harness was quiz 0.9 (0) and is now quiz 1 (0); the retail tasks have changed"
        in site.run("--leg-resume").output
    )

    path.write_text(original)
    assert site.run("--leg-resume", "--leg-set", "domain_timeout=9999").code == 0


@pytest.mark.slow
def test_resume_refuses_another_version_of_a_program(site):
    smg = site.write("build/smg", '#!/bin/sh\n[ "$1" = --version ] && cat version.txt')
    smg.chmod(0o755)
    site.quiz(model="qwen", baseline={"kind": "scripted"}, candidate={"kind": "smg", "gateway_command": str(smg)})
    site.write("version.txt", "smg 1.13.0")
    site.run()
    site.write("version.txt", "smg 1.14.0")
    result = site.run("--leg-resume")

    assert result.code == 4
    assert "the candidate's smg was version 1.13.0 and is now 1.14.0" in result.output


@pytest.mark.slow
def test_deleted_lines_are_played_again_and_so_is_an_episode_whose_file_is_missing(site):
    site.quiz(replay_turns=9)
    site.run()
    for name in ("episodes.jsonl", "replay.jsonl"):
        lines = (site.folder / name).read_text().splitlines(keepends=True)
        (site.folder / name).write_text("".join(line for line in lines if '"task":"1"' not in line))

    assert site.run("--leg-resume").counts == {"passed": 4}
    assert site.summary["replay"]["requests"] == 9
    (site.folder / "transcripts/baseline/retail/task-0.t0.json").unlink()
    assert site.run("--leg-resume").counts == {"passed": 4}
    assert (site.folder / "transcripts/baseline/retail/task-0.t0.attempt2.json").exists()


def test_two_runs_cannot_write_one_folder(site):
    site.quiz()
    site.candidate.set(hold=True)
    first = site.start_leg()
    wait_for(lambda: site.candidate.requests)
    second = site.run("--leg-resume")
    first.process.terminate()
    first.finish()

    assert second.code == 4
    assert "another run is writing" in second.output


@pytest.mark.slow
def test_resuming_the_second_half_of_a_sequential_leg_leaves_the_baseline_down(site):
    interrupted(site, mode="sequential", replay_turns=6)

    assert site.run("--leg-resume").counts == {"passed": 5}
    assert len(site.baseline.starts) == 1
    assert site.summary["replay"]["requests"] == 6
