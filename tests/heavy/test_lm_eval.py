"""Real lm-eval on a local task, and real weights."""

import json
import re
import subprocess

import huggingface_hub
import pytest
import yaml

from pytest_abgate.scripted.cue import Cue
from tests.support.site import ROOT, environment_of, require

pytestmark = pytest.mark.heavy


@pytest.fixture
def lm_eval(site):
    site.env |= {"HF_HOME": str(site.outside / "hub"), "HF_DATASETS_OFFLINE": "1"}
    return {"suite": "lm-eval", "harness_venv": environment_of("lm-eval"), "domains": ["sums"], "include_path": "tasks"}


def write_task(site, documents, pattern, **more):
    data = site.write("sums.jsonl", "".join(json.dumps({"q": q, "a": a}) + "\n" for q, a in documents))
    task = {
        "task": "sums",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "{{q}}",
        "doc_to_target": "{{a}}",
        "generation_kwargs": {"until": ["</s>"], "do_sample": False},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
        "filter_list": [
            {"name": "found", "filter": [{"function": "regex", "regex_pattern": pattern}, {"function": "take_first"}]},
            {"name": "whole", "filter": [{"function": "take_first"}]},
        ],
    }
    site.write("tasks/sums.yaml", json.dumps(task | more))


def test_it_gives_the_same_requests_and_score_through_us_as_by_itself(site, lm_eval):
    documents = [(str(Cue(str(n), say=f"It is {n + (n % 3 == 0)}.")), str(n)) for n in range(12)]
    write_task(site, documents, r"(\d+)", num_fewshot=2)
    own, ours = site.baseline.serve(), site.candidate.serve()
    command = [lm_eval["harness_venv"] / "bin/lm_eval", "--model", "local-chat-completions", "--apply_chat_template"]
    command += [
        "--model_args",
        f"model=m,base_url={own}/v1/chat/completions",
        "--tasks",
        "sums",
        "--include_path",
        "tasks",
    ]
    subprocess.run([*command, "--log_samples", "--output_path", "own"], cwd=site.path, env=site.env, check=True)
    score = json.loads(next(site.path.glob("own/*/results*")).read_text())["results"]["sums"]["exact_match,found"]
    site.leg(**lm_eval, model="m", candidate={"kind": "url", "url": ours}, min_score=0.6)
    result = site.run()

    assert (result.code, result.counts["passed"], site.summary["verdict"]["state"]) == (0, 13, "parity")
    assert site.summary["candidate"]["scores"]["sums"]["pass1"] == pytest.approx(score) == 8 / 12
    asked = [sorted(json.dumps(each["request"]) for each in arm.requests) for arm in (site.baseline, site.candidate)]
    assert asked[0] == asked[1]
    assert re.search(r"sums +12 .* 66.7 +66.7", site.abgate("compare", "own", "run").output)


SCORER = """
import signal

def score(document, replies):
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # As lm-eval's mathematical tasks do. Only the main thread can.
    return {"exact_match": eval(replies[0]) == int(document["a"])}
"""


def test_a_task_that_runs_the_model_s_text_needs_the_key_even_if_it_does_not_declare_that(site, lm_eval):
    write_task(site, [("What is 1?", "1")], r"(\d+)")
    task = yaml.safe_load((site.path / "tasks/sums.yaml").read_text())
    site.write("tasks/sums.yaml", yaml.safe_dump(task) + "process_results: !function scorer.score\n")
    site.write("tasks/scorer.py", SCORER)
    site.leg(**lm_eval, candidate={"kind": "scripted"}, min_score=0)
    refused = site.run()

    assert refused.code == 4
    assert re.search("scorer.py uses eval. .*allow_code_execution = true", refused.output)
    site.run("--leg-set=allow_code_execution=true")
    assert [each["reward"] for each in site.episodes] == [1]


def test_a_scripted_leg_pairs_its_documents_and_refuses_a_metric_that_it_lacks(site, lm_eval):
    write_task(site, [(f"What is {n}?", str(n)) for n in range(20)], r"(\d+)")
    worse = {"kind": "scripted", "script": {"wrong_action": 0.6}}
    site.leg(**lm_eval, baseline={"kind": "scripted"}, candidate=worse, metric="whole", replay_turns=4)

    assert (site.run().code, site.summary["verdict"]["state"]) == (0, "regression")
    assert site.summary["lost"][0]["failed_checks"][0].startswith("exact_match,whole: the target ends")
    assert 'has no metric "bleu"' in site.run("--leg-set", "metric=bleu").output


def test_the_example_s_gsm8k_task_asks_for_the_last_line_and_reads_the_last_one(site, lm_eval):
    task = yaml.safe_load((ROOT / "examples/tasks/gsm8k_last_line.yaml").read_text())
    answers = {"Question: 2?\n#### 2\nNo, wait.\n#### 1,200.": 1, "#### 1200\n#### 7": 0, "It is 1200.": 0}
    rows = [{"question": str(Cue(str(n), say=text)), "answer": "So,\n#### 1200"} for n, text in enumerate(answers)]
    data = site.write("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    local = {"dataset_path": "json", "dataset_name": None, "dataset_kwargs": {"data_files": {"test": str(data)}}}
    site.write("tasks/task.yaml", json.dumps(task | local | {"fewshot_split": None, "num_fewshot": 0}))
    site.leg(**lm_eval | {"domains": [task["task"]]}, model="m", candidate=site.candidate.arm(), min_score=0.1)
    site.run()
    request = site.candidate.requests[0]["request"]

    assert [each["reward"] for each in sorted(site.episodes, key=lambda each: each["task"])] == [*answers.values()]
    assert "####" in request["messages"][-1]["content"].splitlines()[-2]
    assert "Question:" not in request["stop"]


def test_real_weights_against_themselves_show_no_regression(site, lm_eval, vllm_venv):
    """DistilGPT2 is a base model, so it gets a chat template that lets it continue the user's text."""
    weights = site.outside / "weights"
    try:
        for name in ("config.json", "model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"):
            huggingface_hub.hf_hub_download("distilbert/distilgpt2", name, local_dir=weights)
    except Exception as error:
        require(False, f"the hub did not give DistilGPT2: {error}")
    (weights / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    answers = {
        "Monday, Tuesday, Wednesday,": "Thursday",
        "January, February, March,": "April",
        "one, two, three,": "four",
        "The United States of": "America",
    }
    write_task(site, answers.items(), f"({'|'.join(answers.values())})")
    command = f"transformers serve {weights} --host 127.0.0.1 --port {{port}} --device cpu --dtype float32"
    arm = {
        "kind": "command",
        "command": command,
        "ready_path": "/health",
        "venv": vllm_venv,
        "env": {"OMP_NUM_THREADS": 1},
    }
    site.leg(
        **lm_eval,
        model=weights,
        baseline=arm,
        candidate=arm,
        concurrency=1,
        replay_turns=4,
        sampling={"max_tokens": 12},
    )
    result, summary = site.start_leg().finish(), site.summary

    assert (result.code, summary["verdict"]["state"], summary["scripted"]) == (0, "inconclusive", False)
    assert summary["overall"]["pass1"]["candidate"] == summary["overall"]["pass1"]["baseline"] >= 0.5
