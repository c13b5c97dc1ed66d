"""`abgate compare`, on public result files and on small ones of the same formats."""

import codecs
import json
import shutil
from pathlib import Path

import pytest

from pytest_abgate.cli.main import main
from tests.support.site import ROOT

RUNS = ROOT / "tests" / "runs"


@pytest.fixture
def compare(tmp_path, capsys):
    """Gives the exit code, what was printed, and the JSON."""

    def run(*sides):
        paths = []
        for number, side in enumerate(sides):
            paths.append(side if isinstance(side, str | Path) else tmp_path / f"side-{number}")
            if not isinstance(side, str | Path):
                paths[-1].write_bytes(
                    side if isinstance(side, bytes) else json.dumps(side, ensure_ascii=False).encode()
                )
        out = tmp_path / "out.json"
        out.unlink(missing_ok=True)
        code = main(["compare", *map(str, paths), "--json", str(out)])
        return code, "".join(capsys.readouterr()), json.loads(out.read_text()) if out.exists() else None

    return run


def tau2(rewards, said="Voilà.", scenario="Café", domain="retail", **info):
    messages = [{"role": "assistant", "content": "Hi!"}, {"role": "user", "content": "Help."}]
    messages.append({"role": "assistant", "content": said})
    return {
        "info": {"num_trials": len(rewards[0]), "agent_info": {"llm": "m"}, "environment_info": {"domain_name": domain}}
        | info,
        "tasks": [{"id": str(task), "user_scenario": scenario} for task in range(len(rewards))],
        "simulations": [
            {
                "task_id": str(task),
                "trial": trial,
                "reward_info": reward and {"reward": 1.0 * (reward > 0)},
                "messages": messages,
            }
            for task, trials in enumerate(rewards)
            for trial, reward in enumerate(trials)
        ],
    }


def tau1(*rewards):
    talk = [{"role": "system", "content": "# Retail agent policy"}, {"role": "user", "content": "Help."}]
    return [
        {"task_id": n, "trial": 0, "reward": each or 0, "info": {"error": "x"} if each is None else {}, "traj": talk}
        for n, each in enumerate(rewards)
    ]


def scores(passk, **more):
    return {"name": "arm", "scores": {"retail": {"pass1": 0.8, "passk": passk, "n_tasks": 30, "n_sims": 60}}} | more


PASS, FAIL = 1, -1
GOOD = tau2([[PASS, PASS]] * 8)


def pass_at(figures, arm):
    return [round(each[arm], 4) for each in figures["pass_at"].values()]


def test_the_tuned_model_to_the_plain_one_is_a_regression_but_not_in_retail_alone(compare, shared_data):
    tuned, plain = shared_data / "tau2/gpt41-tuned", shared_data / "tau2/gpt41"
    code, _, summary = compare(tuned, plain)
    rows = {
        each["domain"]: (each["pass1"]["baseline"], each["pass1"]["candidate"], each["losses"], each["wins"])
        for each in summary["per_domain"]
    }

    assert (code, summary["verdict"]["state"]) == (1, "regression")
    assert rows == {"airline": (0.65, 0.5, 6, 3), "retail": (0.85, 0.85, 6, 6), "telecom": (0.75, 0.45, 12, 0)}
    assert compare(tuned / "retail.json", plain / "retail.json")[0] == compare(plain, tuned)[0] == 0


@pytest.mark.parametrize(
    ("name", "code", "figures", "faults"),
    [
        ("tau2/grok3-airline.json", 0, [0.4375, 0.25, 0.25, 0.25], {}),
        ("tau2/grok4-airline.json", 0, [0.4375, 0.2083, 0.0625, 0], {}),
        ("tau2/qwen2.5-7b-airline.json", 0, [0.18], {"empty_reply": 9, "markup_in_content": 29}),
        ("tau2/v1-mock.json", 0, [0.8], {}),
        ("tau2/v1-infrastructure-error.json", 2, [1], {}),
        ("tau1/gpt-4o-airline.json", 0, [0.42, 0.2733, 0.22, 0.2], {}),
    ],
)
def test_public_files_give_their_known_figures(compare, shared_data, name, code, figures, faults):
    exited, _, summary = compare(shared_data / name, shared_data / name)

    assert (exited, pass_at(summary["overall"], "candidate")) == (code, figures)
    assert summary["candidate"]["faults"].items() >= faults.items()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("1.0", "1").encode() + b"\n\n",
    ],
)
def test_a_file_that_an_editor_saved_again_compares_the_same(compare, resave):
    assert compare(GOOD, resave(json.dumps(GOOD, indent=2, ensure_ascii=False, sort_keys=True))) == compare(GOOD, GOOD)


def test_faults_in_saved_transcripts_decide_even_where_rewards_agree(compare):
    code, output, _ = compare(GOOD, tau2([[PASS, PASS]] * 8, said="Hm.</think>Done."))

    assert code == 1
    assert "reasoning_in_content: 16 on the candidate, 0 on the baseline" in output


def test_every_trial_counts_where_one_side_has_more(compare):
    _, _, summary = compare(GOOD, tau2([[PASS, PASS, FAIL, FAIL]] * 8))

    assert (summary["overall"]["n"], pass_at(summary["overall"], "candidate")) == (
        {"baseline": 16, "candidate": 32},
        [0.5, 0.1667],
    )


@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [
        (GOOD, tau2([[PASS, PASS]] * 7 + [[PASS, None]])),
        (GOOD, tau2([[PASS, PASS, PASS]] * 7 + [[PASS, PASS, None]])),
        (GOOD, GOOD | {"simulations": GOOD["simulations"][:-2]}),
        (tau1(1, 1), tau1(1, None)),
        (scores(0.7), scores(0.7, timed_out=["airline"])),
    ],
)
def test_failed_or_missing_episodes_make_it_incomplete(compare, baseline, candidate):
    code, _, summary = compare(baseline, candidate)

    assert (code, summary["verdict"]["state"]) == (2, "incomplete")
    assert "candidate" in summary["incomplete"]


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (tau2([[PASS, PASS]] * 9), "only the candidate has retail 8"),
        (tau2([[PASS, PASS]] * 8, scenario="Another"), "8 have the same id but another scenario"),
        (tau2([[PASS, PASS]] * 8, domain="airline"), "different domains"),
        (tau2([[PASS, PASS]] * 8, text_streaming_config=None), "different harnesses"),
        (tau1(*[1] * 8), "different harnesses"),
        (scores(0.7), "compares only with another"),
        (GOOD | {"simulations": GOOD["simulations"] * 2}, "holds retail task-0.t0 twice"),
        (GOOD | {"info": {}}, "it lacks 'environment_info'"),
        (json.dumps(GOOD).encode()[:500], "is cut off"),
        (b"", "is empty"),
        (b"task,reward\n0,1\n", "is not JSON"),
        ({"some": "thing"}, "no results in a format that we know"),
        ("no/such/file", "no such file"),
    ],
)
def test_what_cannot_be_compared_gets_one_line_and_exit_4(compare, candidate, message):
    code, output, summary = compare(GOOD, candidate)

    assert (code, summary, output.count("\n")) == (4, None, 1)
    assert message in output


def test_score_files_get_the_bare_rule_and_say_so(compare):
    code, output, summary = compare(scores(0.7), scores(0.67))

    assert (code, compare(scores(0.7), scores(0.68))[0]) == (1, 0)
    assert "bare rule only" in output
    assert summary["overall"]["passk"] == {
        "baseline": 0.7,
        "candidate": 0.67,
        "delta": -0.03,
        "low": None,
        "high": None,
    }


def test_tau2s_folder_format_is_one_file(compare, tmp_path):
    (tmp_path / "run/simulations").mkdir(parents=True)
    (tmp_path / "run/results.json").write_text(json.dumps(GOOD | {"simulations": []}))
    for number, simulation in enumerate(GOOD["simulations"]):
        (tmp_path / f"run/simulations/{number}.json").write_text(json.dumps(simulation))

    from_folder, from_file = (compare(GOOD, side)[2] | {"sources": None} for side in (tmp_path / "run", GOOD))
    assert from_folder == from_file


def test_an_arm_of_tonight_compares_with_one_of_last_night(compare, tmp_path):
    last, tonight = RUNS / "format-1", shutil.copytree(RUNS / "format-1", tmp_path / "tonight")

    assert compare(f"{last}:baseline", f"{tonight}:baseline")[2]["overall"]["pass1"]["delta"] == 0
    assert compare(f"{last}:candidate", f"{tonight}:baseline")[2]["overall"]["pass1"]["delta"] == 0.5
    manifest = tonight / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"version": "1"', '"version": "2"'))
    assert "different harnesses: quiz 1 (0) and quiz 2 (0)" in compare(last, tonight)[1]


@pytest.mark.parametrize(
    ("part", "remedy"),
    [({"judged": False}, "Compare whole runs"), ({"shard": {"number": 1, "of": 2, "whole": []}}, "Join the shards")],
    ids=["rerun", "shard"],
)
def test_a_run_without_a_verdict_is_refused_as_its_own_two_arms(compare, tmp_path, part, remedy):
    folder = shutil.copytree(RUNS / "format-1", tmp_path / "part")
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | part))
    code, output, summary = compare(f"{folder}:baseline", f"{folder}:candidate")

    assert (code, summary) == (4, None)
    assert remedy in output


def test_a_side_is_not_overwritten_by_a_path_that_starts_with_a_tilde(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    side = tmp_path / "side.json"
    side.write_text(json.dumps(tau1(1, 0)))

    assert main(["compare", str(side), str(side), "--json=~/side.json"]) == 4
    assert "would overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "code", "scored", "mean", "said"),
    [
        ("empty-judge.json", 2, (0, 3), None, "the judge's reply has no result for an assertion"),
        ("gym-nested-output.jsonl", 0, (2, 2), 0.5, ""),
        ("gym-same-question.jsonl", 0, (3, 3), pytest.approx(2 / 3), "Rollouts without indices"),
        ("gym-stale-larger", 0, (3, 3), 1, "Left out: 1 failure in"),
        ("trial-is-counter.json", 0, (6, 6), 0.5, ""),
    ],
)
def test_the_odd_files_that_real_harnesses_write_are_read_rightly(compare, name, code, scored, mean, said):
    file = Path(__file__).with_name("files") / name
    exited, output, summary = compare(file, file)

    assert (exited, (summary["coverage"]["scored"], summary["coverage"]["pairs"])) == (code, scored)
    assert (summary["overall"]["pass1"]["candidate"], said in output) == (mean, True)


def test_saved_results_whose_baseline_mostly_overflowed_have_measured_nothing(compare):
    overflowing = tau2([[PASS]] * 3 + [[FAIL]] * 5)
    for simulation in overflowing["simulations"][3:]:
        simulation["termination_reason"] = "context_window_exceeded"
    code, output, _ = compare(overflowing, overflowing)

    assert (code, "the baseline failed 5 of 8 episodes" in output) == (2, True)


def test_each_run_keeps_its_own_prices(compare, tmp_path):
    for name, price in (("cheap", 1), ("dear", 3)):
        path = shutil.copytree(RUNS / "format-1-gym", tmp_path / name) / "manifest.json"
        manifest = json.loads(path.read_text())
        manifest["rules"]["prices"] = {manifest["candidate"]["model"]: [price, price]}
        path.write_text(json.dumps(manifest))
    _, _, summary = compare(tmp_path / "cheap", tmp_path / "dear")

    assert summary["candidate"]["cost"]["total"] == pytest.approx(3 * summary["baseline"]["cost"]["total"])


def test_the_owner_of_an_lm_eval_results_file_is_told_to_give_the_samples(compare):
    results = {"results": {"gsm8k": {"exact_match,strict-match": 0.5}}, "configs": {"gsm8k": {}}}
    code, output, _ = compare(results, results)

    assert (code, "Give the samples_*.jsonl files" in output) == (4, True)
