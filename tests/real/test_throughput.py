"""The real `vllm bench serve`."""

import itertools

import pytest

pytestmark = pytest.mark.real


@pytest.fixture
def load(vllm_venv):
    keys = {"suite": "throughput", "harness_venv": vllm_venv, "model": "scripted-qwen", "runner": "cpu", "tp": 2}
    return keys | {"isl": 64, "osl": 32, "requests_per_slot": 4, "warmups_per_slot": 1, "scripted": True}


def test_real_smg_over_a_slow_worker_is_a_regression_under_inferencex_s_keys(site, load):
    smg = {"kind": "smg", "reasoning_parser": "qwen3", "script": {"delay": 0.6}}
    site.leg(**load, concurrency=[1, 2], baseline={"kind": "scripted", "script": {"delay": 0.15}}, candidate=smg)
    result, summary = site.start_leg().finish(600), site.summary
    point = summary["throughput"][1]["candidate"]

    assert (result.code, result.counts["xfailed"], summary["verdict"]["state"]) == (0, 3, "regression")
    assert {key: point[key] for key in ("hw", "conc", "tp", "isl", "osl", "completed")} == {
        "hw": "cpu",
        "conc": 2,
        "tp": 2,
        "isl": 64,
        "osl": 32,
        "completed": 8,
    }
    assert point["tput_per_gpu"] == pytest.approx(point["total_token_throughput"] / 2)
    assert point["median_intvty"] == pytest.approx(1 / point["median_tpot"])
    assert point["median_ttft"] >= 0.6
    assert "Throughput against interactivity" in (site.folder / "report.html").read_text()
    assert "1 regressed" in site.abgate("collect", "run").output


def test_the_arms_alternate_and_failed_requests_are_an_error(site, load):
    site.leg(**load, concurrency="1,3", repeats=2, baseline=site.baseline.arm(), candidate=site.candidate.arm())
    site.candidate.set(status=500, after=10, every=4)
    result = site.start_leg().finish(600)
    order = sorted((each["time"], name) for name in ("baseline", "candidate") for each in getattr(site, name).requests)
    turns = [len(list(group)) for _, group in itertools.groupby(name for _, name in order)]

    assert turns[:4] == [5] * 4
    assert (result.code, result.counts["error"], site.summary["verdict"]["state"]) == (1, 1, "incomplete")
    assert "of 12 requests failed, which is over 5%" in site.summary["incomplete"]["candidate"]
    assert max(each["attempt"] for each in site.episodes) == 1
