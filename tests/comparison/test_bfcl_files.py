"""BFCL's result and score folders."""

import json

import pytest

from pytest_abgate.errors import InputError
from pytest_abgate.suites.bfcl import files


def write(root, kind, category, *rows):
    file = root / kind / "m-FC/live" / f"BFCL_v4_{category}_{kind}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def counts(correct, total):
    return {"accuracy": correct / total, "correct_count": correct, "total_count": total}


def rewards(path):
    return {(key.domain, key.task): each.reward for key, each in files.read(path).episodes.items()}


def test_an_outage_that_bfcl_passed_is_unscored_and_so_is_a_category_that_it_has_not_scored(tmp_path):
    answers = ["No tool fits.", "Error during inference: Connection error.", [{"f": "{}"}]]
    write(tmp_path, "result", "live_irrelevance", *({"id": str(n), "result": each} for n, each in enumerate(answers)))
    write(tmp_path, "score", "live_irrelevance", counts(2, 3), {"id": "2", "valid": False, "error": ["A call."]})
    write(tmp_path, "result", "irrelevance", {"id": "0", "result": "No."})

    assert (
        rewards(tmp_path)
        == rewards(tmp_path / "result/m-FC")
        == {
            ("live_irrelevance", "0"): 1,
            ("live_irrelevance", "1"): None,
            ("live_irrelevance", "2"): 0,
            ("irrelevance", "0"): None,
        }
    )


def test_a_score_file_that_lost_its_failures_or_its_results_is_refused(tmp_path):
    score = write(tmp_path, "score", "multiple", counts(0, 1))
    with pytest.raises(InputError, match="its result file is missing"):
        files.read(score)
    write(tmp_path, "result", "multiple", {"id": "0", "result": "No."})
    with pytest.raises(InputError, match="does not fit"):
        files.read(score)
