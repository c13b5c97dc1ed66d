"""`abgate compare` on Gym's files."""

import json
import shutil

import pytest


def compare(site, *sides):
    result = site.abgate_in_process("compare", *sides, "--json", "out.json")
    return result, json.loads((site.path / "out.json").read_text()) if result.code != 4 else None


def rollout(task, reward=1.0, trial=0, question=None, **more):
    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "B"}]}]
    return {
        "responses_create_params": {"input": [{"role": "user", "content": question or f"Question {task}?"}]},
        "response": {"output": output, "usage": {"input_tokens": 10, "output_tokens": 2}},
        "reward": reward,
        "_ng_task_index": task,
        "_ng_rollout_index": trial,
        **more,
    }


def save(site, name, rows, **text):
    path = site.write(name, "")
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), **text)
    return path


def test_the_saved_runs_give_their_known_figures(site, shared_data):
    gym = shared_data / "gym"
    result, summary = compare(site, gym / "fixed", gym / "routed")
    routed = summary["candidate"]

    assert result.code == 0
    assert (summary["baseline"]["tokens"]["total"], routed["tokens"]["total"], routed["tokens"]["classifier"]) == (
        1200,
        1690,
        550,
    )
    assert (routed["router"]["models"], routed["router"]["fail_opens"]) == ({"strong": 4, "weak": 6}, None)
    for baseline in ("fixed", "one-failure"):
        result, summary = compare(site, gym / baseline, gym / "one-failure")
        assert (result.code, summary["verdict"]["state"]) == (2, "incomplete")
        assert "pairs scored" in result.output.partition("\n\n")[0]
        assert "the rollout failed" in result.output

    bare = shutil.copy(gym / "routed/rollouts.jsonl", site.path)
    assert compare(site, gym / "fixed", bare)[1]["candidate"]["tokens"]["total"] is None


@pytest.mark.parametrize(("name", "mean"), [("mcqa", 0.6), ("workplace_assistant", 0.8), ("blackjack", 0.2)])
def test_bare_public_rollouts_give_their_mean(site, shared_data, name, mean):
    file = shared_data / "gym" / f"{name}.jsonl"

    assert compare(site, file, file)[1]["overall"]["pass1"]["candidate"] == pytest.approx(mean)


def test_rollouts_without_indices_are_matched_by_what_they_ask(site):
    rows = [rollout(task, reward=float(task < 3)) for task in range(9)]
    bare = [{key: value for key, value in row.items() if not key.startswith("_ng")} for row in reversed(rows)]
    result, summary = compare(
        site, save(site, "a.jsonl", rows), save(site, "b.txt", bare, encoding="utf-16", newline="\r\n")
    )

    assert (result.code, summary["overall"]["tasks"], summary["overall"]["losses"]) == (0, 9, 0)


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ([], "not in the results"),
        ([rollout(2, mask_sample=True, failure_kind="judge_failed")], "Gym masked the rollout (judge_failed)"),
        ([rollout(2, reward=None)], "has no reward"),
        ([rollout(2), rollout(2)], "saved more than once"),
        ([rollout(2, question="Question -2?")], "were not asked the same"),
    ],
)
def test_a_rollout_that_measures_nothing_makes_it_incomplete(site, last, cause):
    whole = [rollout(task) for task in range(3)]
    result, summary = compare(site, save(site, "a.jsonl", whole), save(site, "b.jsonl", [*whole[:2], *last]))

    assert (result.code, summary["coverage"]["scored"]) == (2, 2)
    assert cause in summary["coverage"]["unscored"][0]["cause"]


def test_other_data_and_a_cut_file_are_refused(site):
    first = save(site, "a.jsonl", [rollout(0), rollout(1)])
    other = save(site, "b.jsonl", [rollout(0, question="Else?")])
    cut = site.write("c.jsonl", first.read_text()[:-20])

    assert "none asks the same" in compare(site, first, other)[0].output
    assert "c.jsonl: line 2 is cut off" in compare(site, first, cut)[0].output
