"""BFCL's result and score folders."""

import json

import pytest

from pytest_abgate.cli.main import main
from pytest_abgate.errors import InputError
from pytest_abgate.suites.bfcl import files


def write(root, kind, category, *rows, suffix=""):
    file = root / f"{kind}{suffix}" / "m-FC/live" / f"BFCL_v4_{category}_{kind}.json"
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


HOLDOUT = "Error during inference: Holdout turn should not have user message."
BROKEN = "Error during inference: Error code: 500 - {'error': {'message': 'unexpected tokens in the header'}}"


def compared(root, baseline, candidate):
    """Compare two sides that `--result-dir` and `--score-dir` wrote. Every call passes, and everything else fails."""
    for suffix, answers in (("_v1.2.3", baseline), ("_v1.2.4", candidate)):
        rows = [{"id": str(n), "result": each} for n, each in enumerate(answers)]
        failed = [{"id": row["id"], "valid": False} for row in rows if isinstance(row["result"], str)]
        write(root, "result", "live_simple", *rows, suffix=suffix)
        write(root, "score", "live_simple", counts(len(rows) - len(failed), len(rows)), *failed, suffix=suffix)
    main(["compare", str(root / "result_v1.2.3"), str(root / "score_v1.2.4"), "--json", str(root / "summary.json")])
    return json.loads((root / "summary.json").read_text())


def test_bfcl_s_own_failures_are_left_out_and_a_server_s_500_scores_0(tmp_path):
    call = [{"f": '{"a": true}'}]
    summary = compared(tmp_path, [HOLDOUT, call, call, call], [HOLDOUT, BROKEN, call, call])

    assert [summary[role]["name"] for role in ("baseline", "candidate")] == ["result_v1.2.3", "score_v1.2.4"]
    assert [summary["coverage"][key] for key in ("pairs", "scored", "skipped")] == [3, 3, 1]
    assert (summary["verdict"]["state"], [each["cause"] for each in summary["lost"]]) == (
        "inconclusive",
        ["http_error"],
    )


@pytest.mark.parametrize(
    "error",
    ["Error code: 503 - busy", "Error code: 500 - {'message': 'EngineCore encountered an issue'}", "Timed out."],
)
def test_an_outage_is_still_no_score(tmp_path, error):
    call = [{"f": "{}"}]

    assert (
        compared(tmp_path, [call] * 2, [f"Error during inference: {error}", call])["verdict"]["state"] == "incomplete"
    )


def test_two_samples_that_differ_in_a_type_blame_no_parser(tmp_path):
    summary = compared(tmp_path, [[{"f": '{"a": "true"}'}]] * 20, [[{"f": '{"a": true}'}]] * 20)

    assert (summary["verdict"]["state"], summary["candidate"]["faults"]) == ("inconclusive", {})
