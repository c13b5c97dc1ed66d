"""The questions that a sweep answers: which setting to ship, and what the curve looks like."""

import csv
import json
import re
import shutil

import pytest

from pytest_abgate.cli.main import main
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import LegRequest
from pytest_abgate.sweep.cell import baseline_of
from tests.support.site import ROOT

EXAMPLE = ROOT / "examples/thresholds"


def cell(threshold, *overrides):
    return LegPlan.load(LegRequest(EXAMPLE / "legs.toml", f"threshold-base_threshold{threshold}", overrides))


def test_a_matrix_changes_one_value_of_the_routes_and_leaves_the_baseline_equal():
    routes = cell(0.8).leg.candidate.routes

    assert (routes["routes"]["routed"]["base_threshold"], len(routes["targets"])) == (0.8, 3)
    assert baseline_of(cell(0.2)) == baseline_of(cell(0.8)) is not None
    assert baseline_of(cell(0.2)) != baseline_of(cell(0.8, "routes.routes.fixed.target=weak"))
    assert baseline_of(cell(0.2)) != baseline_of(cell(0.8, "sampling.temperature=1"))


@pytest.mark.slow
def test_the_threshold_example_names_the_right_cell_and_plays_its_baseline_once(site):
    shutil.copytree(EXAMPLE, site.path, dirs_exist_ok=True)
    result = site.abgate("sweep", "threshold", "--set=tasks=8", "--json=all.json", "--html=all.html")
    whole = json.loads((site.path / "all.json").read_text())
    choice = whole["choices"]["threshold"]

    assert (choice["cell"], choice["larger_drop_is_ruled_out"]) == ("threshold-base_threshold0.5", False)
    assert choice["sentence"] in result.output
    assert len(list(site.path.glob("abgate-runs/*/latest/logs/baseline-harness.log"))) == 1
    assert len({row["baseline_cost"] for row in whole["rows"]}) == 1
    assert [row["matrix.routes.routes.routed.base_threshold"] for row in whole["rows"]] == [0, 0.2, 0.5, 0.8, 1]
    assert "a random mix of the two models" in (site.path / "all.html").read_text()
    assert "0.5 (chosen)" in (site.path / "all.html").read_text()
    assert (site.path / "all.html").read_text().count('<circle class="ring"') == 2
    weak = json.loads((site.path / "abgate-runs/threshold-base_threshold0.0/latest/summary.json").read_text())
    assert {each["served_by"] for each in weak["lost"]} == {"weak"}


@pytest.mark.slow
def test_a_cell_that_cannot_start_does_not_leave_its_siblings_without_a_baseline(site):
    cells = [{"name": "a", "candidate.command": ["false"]}, {"name": "b"}]
    site.quiz(matrix=cells, share_baseline=True, tasks=1)
    site.baseline.set(hold=True)
    sweep = site.start("abgate", "sweep", "night")
    sweep.wait_for_output("night-b: playing its own baseline")
    site.baseline.set()

    assert "night-b: ok" in sweep.finish().output
    assert "night-b: finished before" in site.abgate("sweep", "night", "--resume").output


def test_a_throughput_leg_has_a_row_for_each_arm_and_concurrency_and_a_curve(tmp_path):
    rows, page = tmp_path / "rows.csv", tmp_path / "all.html"
    main(["collect", str(ROOT / "tests/runs/format-1-throughput"), f"--csv={rows}", f"--html={page}"])
    read = list(csv.DictReader(rows.read_text(encoding="utf-8-sig").splitlines()))

    assert [(row["arm"], row["conc"]) for row in read] == [(arm, conc) for arm in ("scripted", "smg") for conc in "12"]
    assert round(float(read[-1]["tput_per_gpu"]), 1) == 273.9
    assert page.read_text().count("<polyline") == 2


def as_a_cell(fixture, folder, matrix, cell, **candidate):
    """Copy a saved run, as if it were this cell of a matrix on the throughput fixture's model."""
    path = shutil.copytree(ROOT / "tests/runs" / fixture, folder / f"{matrix}-{cell}") / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest |= {"leg": path.parent.name, "cell": {"matrix": matrix, "cells": [path.parent.name], "values": {}}}
    manifest["baseline"] |= {"model": "scripted-qwen", "name": "old"}
    manifest["candidate"] |= {"model": "scripted-qwen", "name": "new", **candidate}
    path.write_text(json.dumps(manifest))
    main(["report", str(path.parent)])


def test_a_curve_has_the_accuracy_of_the_same_cell_and_arm_beside_it(tmp_path):
    for cell in ("tp2", "tp4", "tp8"):
        as_a_cell("format-1-throughput", tmp_path, "speed", cell)
    as_a_cell("format-2-lm-eval", tmp_path, "accuracy", "tp2")
    as_a_cell("format-2-lm-eval", tmp_path, "accuracy", "tp4", name="another")
    main(["collect", str(tmp_path), f"--html={tmp_path / 'all.html'}"])
    legend = re.findall(r"speed-\w+: new[^<]*", (tmp_path / "all.html").read_text())

    assert set(legend) == {"speed-tp2: new (accuracy 100.0)", "speed-tp4: new", "speed-tp8: new"}
