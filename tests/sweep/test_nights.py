"""What several nights of one leg say together."""

import csv
import json

import pytest

from benchmarks.pooling import share_that_shows_a_drop
from pytest_abgate.cli.main import main
from pytest_abgate.errors import InputError
from pytest_abgate.sweep.status import as_csv
from tests.support.night import faulty, when


def keep(night, name, **keys):
    summary = night.run(**keys)
    (night.folder / "runs").mkdir(exist_ok=True)
    night.run_folder.rename(night.folder / "runs" / name)
    return summary


def collected(night, *options):
    main(["collect", "runs", "--json=all.json", *options])
    return json.loads((night.folder / "all.json").read_text())


def test_only_like_nights_are_pooled_and_the_task_stays_the_unit(night):
    night.candidate.behaviour = when(lambda call: call.task == 0, faulty("another_choice"))
    keep(night, "1", sampling={"temperature": 1})
    keep(night, "2", labels={"commit": "abc"})
    keep(night, "3", labels={"commit": "def"})
    whole = collected(night)
    pool = whole["pools"]["night"]

    assert (len(pool["nights"]), pool["tasks"], pool["change"]["delta"]) == (2, 10, pytest.approx(-0.1))
    assert (pool["p"], pool["shows_a_drop"], whole["legs"][0]["status"]) == (0.5, False, "ok")


@pytest.mark.slow
def test_six_nights_find_a_drop_of_five_points_and_raise_few_false_alarms():
    assert share_that_shows_a_drop(0.05, 6, 200) >= 0.9
    assert share_that_shows_a_drop(0, 6, 200) <= 0.05


def test_the_trend_marks_the_night_on_which_a_defect_came_and_what_changed_then(night, capsys):
    keep(night, "1")
    night.candidate.behaviour = faulty("call_in_reasoning")
    keep(night, "2", max_steps=50)
    keep(night, "3", max_steps=50)
    collected(night)
    trend = capsys.readouterr().out.partition("trend: night")[2]

    assert trend.count(": call_in_reasoning") == 1
    assert "changed then: max_steps was 200 and is now 50" in trend


def test_a_recorded_baseline_is_not_played_again_and_has_to_fit(night):
    first = keep(night, "1")
    recorded, asked = {"kind": "recorded", "run": "runs/1"}, night.baseline.requests
    night.candidate.behaviour = faulty("call_in_reasoning")
    second = keep(night, "2", baseline=recorded)

    assert night.baseline.requests == asked
    assert (second.verdict.state, second.baseline.tokens) == ("regression", first.baseline.tokens)
    assert collected(night)["pools"] == {}
    for keys, reason in (
        ({"tasks": 11}, "it lacks 1 pair"),
        ({"sampling": {"top_p": 0.5}}, "its sampling differs"),
        ({"edition": "2"}, "its edition differs"),
    ):
        with pytest.raises(InputError, match=reason):
            night.run(baseline=recorded, **keys)


@pytest.mark.parametrize("word", ["all", "all-*"])
def test_expect_takes_a_matrix_or_a_pattern(night, word):
    keep(night, "1")
    (night.folder / "legs.toml").write_text('[[leg]]\nname = "all"\nmatrix = { tasks = [1, 2] }')
    statuses = {each["leg"]: each["status"] for each in collected(night, f"--expect={word}")["legs"]}

    assert statuses == {"all-tasks1": "never reported", "all-tasks2": "never reported", "night": "ok"}


def test_a_spreadsheet_takes_each_text_as_text_and_leaves_the_unknown_empty():
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "007", "1e5", "2026-12-01", "Mar-1", "TRUE"]
    row = dict(enumerate([*texts, 'qwen, "3"\n=1', -1.5, None]))
    _, cells = csv.reader(as_csv([row]).splitlines(keepends=True))

    assert cells == [*(f"'{text}" for text in texts), 'qwen, "3"\n=1', "-1.5", ""]
