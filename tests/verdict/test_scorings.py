"""Each scoring judges saved runs, and two runs that are compared, as it judges a leg."""

import json
import shutil

import pytest

from pytest_abgate import read_run
from pytest_abgate.cli.main import main
from pytest_abgate.report.summarize import summarize
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.run_records import RunRecords
from tests.support.site import ROOT, lines_of

RUNS = ROOT / "tests" / "runs"
SCORED_BY = {"format-1": "paired", "format-1-conformance": "exact", "format-1-throughput": "speed"}
REGRESSIONS = ["format-1-conformance", "format-1-throughput", "format-1-lm-eval"]


def with_episodes(name, folder, change):
    """Copy a saved run, and pass its list of episodes through `change`."""
    journal = shutil.copytree(RUNS / name, folder) / "episodes.jsonl"
    journal.write_text("".join(json.dumps(each) + "\n" for each in change(lines_of(journal))))
    return folder


def compared(baseline, candidate, output):
    code = main(["compare", baseline, candidate, "--json", str(output)])
    return code, json.loads(output.read_text())["verdict"]["state"]


@pytest.mark.parametrize(("name", "scoring"), SCORED_BY.items())
def test_a_run_that_was_saved_without_its_scoring_gets_the_right_one(name, scoring):
    assert read_run(RUNS / name).summary.scoring == scoring


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_candidate_that_got_worse_between_two_runs_is_a_regression(name, tmp_path):
    def candidate_as_good_as_the_baseline(episodes):
        baseline = [each for each in episodes if each["arm"] == "baseline"]
        return [*baseline, *(each | {"arm": "candidate"} for each in baseline)]

    healthy = with_episodes(name, tmp_path / "healthy", candidate_as_good_as_the_baseline)
    for saved in healthy.glob("*/baseline"):
        shutil.copytree(saved, saved.with_name("candidate"), dirs_exist_ok=True)
    output = tmp_path / "compared.json"

    assert compared(f"{healthy}:candidate", f"{RUNS / name}:candidate", output) == (1, "regression")
    assert compared(f"{RUNS / name}:candidate", f"{healthy}:candidate", output)[0] == 0


@pytest.mark.parametrize("name", SCORED_BY)
def test_no_scoring_passes_a_run_without_the_candidate_s_episodes(name, tmp_path):
    def baseline_only(episodes):
        return [each for each in episodes if each["arm"] == "baseline"]

    assert read_run(with_episodes(name, tmp_path / "run", baseline_only)).summary.verdict.state == "incomplete"


def test_a_defect_counts_even_if_its_pair_is_unscored():
    records = RunRecords.load(RunFolder(RUNS / "format-2"))
    rules = records.manifest.rules.model_copy(update={"max_unscored": 1})
    records.manifest = records.manifest.model_copy(update={"rules": rules})
    for key, check in list(records.checks.items()):
        if any(each.differences for each in check.episodes):
            records.episodes["baseline", key] = records.episodes["baseline", key].model_copy(
                update={"reward": None, "cause": "an outage"}
            )
            records.checks[key] = check.model_copy(update={"episodes": check.episodes[1:]})

    assert [each.status for each in summarize(Results(records)).defects] == ["new"]
