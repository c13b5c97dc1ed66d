"""Odd replies, damaged files and unlucky secrets cost no report and no run."""

import json

import pytest

from pytest_abgate import read_run
from pytest_abgate.cli.main import main
from tests.support.night import error, faulty, healthy, when


@pytest.mark.parametrize("depth", [65, 220, 900, 5000])
def test_arguments_that_are_nested_too_deeply_are_bad_arguments(night, depth):
    def nesting(call):
        for each in call.message.get("tool_calls") or ():
            each["function"]["arguments"] = '{"note": ' + "[" * depth + "]" * depth + "}"

    night.candidate.behaviour = nesting
    summary = night.run(tasks=1)

    assert (summary.lost[0].cause, summary.candidate.dropped_attempts) == ("bad_arguments", {})
    assert main(["report", str(night.run_folder)]) == 0


@pytest.mark.parametrize("part", ["transcripts", "wire"])
@pytest.mark.parametrize("role", ["baseline", "candidate"])
def test_a_damaged_file_costs_only_its_detail_and_a_resume_plays_its_episode_again(night, part, role):
    night.baseline.behaviour = night.candidate.behaviour = when(lambda call: call.task == 1, faulty("schema_mismatch"))
    before = night.run(replay_turns=30)
    next(night.run_folder.glob(f"{part}/{role}/retail/task-1.*")).write_text("{oops")

    assert main(["report", str(night.run_folder)]) == 0
    assert main(["show", str(night.run_folder), "retail::task-1.t0"]) == 0
    damaged = read_run(night.run_folder).summary
    assert (damaged.verdict.state, damaged.overall) == (before.verdict.state, before.overall)
    assert damaged.baseline.faults == damaged.candidate.faults
    assert ("damaged transcript" in str(damaged.verdict.findings)) == (part == "transcripts")

    after = night.resume()
    assert (after.verdict, after.candidate.faults) == (before.verdict, before.candidate.faults)
    assert after.arms[role].dropped_attempts == {"its files were missing or damaged": 1}


def test_a_run_without_its_transcripts_cannot_show_parity(night):
    night.candidate.behaviour = faulty("schema_mismatch")
    assert night.run().verdict.state == "regression"
    for transcript in night.run_folder.glob("transcripts/candidate/*/*"):
        transcript.unlink()

    assert read_run(night.run_folder).summary.verdict.state == "inconclusive"


def test_a_resume_keeps_the_reports_until_it_has_written_the_next(night):
    night.candidate.behaviour = when(lambda call: call.task == 1, error(401))
    night.run(tasks=2)
    seen = []
    night.candidate.behaviour = lambda call: seen.append((night.run_folder / "summary.json").exists())
    night.resume()

    assert set(seen) == {True}


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("CACHE_KEY", "deepseek-v4"),
        ("OPENAI_API_KEY", "candidate"),
        ("OPENAI_API_KEY", "tolerance"),
        ("OPENAI_API_KEY", "messages"),
        ("OPENAI_API_KEY", "66666666"),
        ("SHARD_KEY", "hard-task-07"),
    ],
)
def test_our_own_keys_and_identifiers_are_never_masked(night, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    night.candidate.behaviour = when(lambda call: "hard-task" in str(call.request), error(401))
    night.run(model="deepseek-v4-flash", task_ids=["1", "2", "hard-task-07"], replay_turns=4)
    night.candidate.behaviour = healthy
    monkeypatch.delenv(variable)
    summary = night.resume()
    manifest = json.loads((night.run_folder / "manifest.json").read_text())

    assert (summary.coverage.scored, summary.candidate.faults) == (3, {})
    assert (manifest["candidate"]["model"], manifest["rules"]["tolerance"]) == ("deepseek-v4-flash", 0.25)
