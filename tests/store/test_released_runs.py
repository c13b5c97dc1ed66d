"""A run folder that a release wrote opens whole, and gives the same figures and verdict again."""

import json
import shutil
from pathlib import Path

import pytest

from pytest_abgate.cli.main import main
from pytest_abgate.records import PairKey

RUNS = sorted(path.parent for path in Path(__file__).parents[1].glob("runs/*/manifest.json"))
WITH_TWO_SCORED_ARMS = [folder for folder in RUNS if not folder.name.endswith(("incomplete", "shadow", "recorded"))]
SPENDING = ("tokens", "latency", "episode_latency", "cost")


def within(old, new):
    """`new` without the keys that were added after `old` was written."""
    if isinstance(old, dict) and old:
        return {key: within(old[key], new[key]) for key in old}
    return new


def summary_of(folder):
    """Without the verdict's sentences, which may be reworded."""
    summary = json.loads((folder / "summary.json").read_text())
    summary["verdict"] = {key: summary["verdict"][key] for key in ("state", "p", "bare_rule")}
    for loss in summary["lost"] if summary.get("throughput") else ():
        del loss["detail"]
    if summary["verdict"]["state"] == "incomplete":
        del summary["verdict"]["bare_rule"]  # Earlier releases gave its answer on a part of the pairs.
    return summary


@pytest.mark.parametrize("folder", RUNS, ids=lambda folder: folder.name)
def test_it_is_collected_and_reported_again(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "runs/night/one")
    saved = summary_of(folder)
    incomplete = saved["verdict"]["state"] == "incomplete"

    assert main(["collect", str(tmp_path / "runs"), "--json", str(tmp_path / "all.json")]) == int(incomplete)
    assert json.loads((tmp_path / "all.json").read_text())["legs"][0]["verdict"] == saved["verdict"]["state"]
    (copy / "summary.json").unlink()
    assert main(["report", str(copy)]) == (2 if incomplete else 0)
    if incomplete:
        # The release added up what the baseline spent on pairs that the candidate never finished.
        assert summary_of(copy)["baseline"]["tokens"] == saved["candidate"]["tokens"]
        saved["baseline"] = {key: value for key, value in saved["baseline"].items() if key not in SPENDING}
    assert within(saved, summary_of(copy)) == saved
    assert summary_of(copy)["cross_check"] == saved.get("cross_check")
    assert (copy / "report.html").exists()


@pytest.mark.parametrize("folder", RUNS, ids=lambda folder: folder.name)
def test_each_of_its_pairs_is_shown(folder, capsys):
    for pair in json.loads((folder / "manifest.json").read_text())["pairs"]:
        key = PairKey(*pair)
        assert main(["show", str(folder), f"{key.domain}::{key.name}"]) == 0
        assert capsys.readouterr().out.startswith(f"{key}: ")


@pytest.mark.parametrize("folder", WITH_TWO_SCORED_ARMS, ids=lambda folder: folder.name)
def test_its_two_arms_compare_as_they_did_in_the_run(folder, tmp_path):
    main(["compare", f"{folder}:baseline", f"{folder}:candidate", "--json", str(tmp_path / "summary.json")])
    saved, compared = summary_of(folder), summary_of(tmp_path)

    for key in ("baseline", "candidate", "per_domain", "overall", "lost", "replay", "verdict"):
        assert within(saved[key], compared[key]) == saved[key]


def test_a_released_recording_is_checked_again(site):
    smg = {"kind": "smg", "tool_parser": "glm47_moe", "reasoning_parser": "glm45"}
    site.leg(model="scripted-glm", baseline={"kind": "scripted"}, candidate=smg)
    (night,) = [folder for folder in RUNS if folder.name == "format-2"]
    site.run(f"--leg-from={night}")

    assert site.summary["cross_check"] == summary_of(night)["cross_check"]
    assert site.summary["defects"] == summary_of(night)["defects"] != []
