"""The real `vllm bench serve`."""

import itertools
import json

import pytest
from playwright.sync_api import expect

from pytest_abgate.scripted.families import FAMILIES
from pytest_abgate.scripted.folder import generated_card, model_folder
from tests.support.browser import opened

pytestmark = pytest.mark.heavy
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll(".curves text")].map(
    (text) => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getScreenCTM().a))"""


@pytest.fixture
def load(vllm_venv):
    keys = {"suite": "throughput", "harness_venv": vllm_venv, "model": "scripted-qwen", "runner": "cpu", "tp": 2}
    return keys | {"isl": 64, "osl": 32, "requests_per_slot": 4, "warmups_per_slot": 1, "scripted": True}


def test_real_smg_is_measured_under_inferencex_s_keys(site, load):
    """Which arm is faster depends on the host, so the verdict is tested on a saved run, in tests/released."""
    smg = {"kind": "smg", "reasoning_parser": "qwen3", "script": {"delay": 0.6}}
    site.leg(**load, concurrency=[1, 2], baseline={"kind": "scripted", "script": {"delay": 0.15}}, candidate=smg)
    result, summary = site.start_leg().finish(), site.summary
    point = summary["throughput"][1]["candidate"]

    assert (result.code, summary["coverage"]["scored"]) == (0, 2)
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
    with opened(site.folder / "report.html") as page:
        expect(page.locator(".curves polyline")).to_have_count(2)
        expect(page.locator(".abgate")).to_contain_text("Tokens a second per user are unknown for scripted")


def test_the_page_of_two_engines_that_stream_has_both_curves_and_is_legible_on_a_phone(site, load):
    quick, slow = ({"kind": "smg", "scripted_worker": "vllm", "script": {"delay": each}} for each in (0.05, 0.3))
    site.leg(**load, venv=load["harness_venv"], concurrency=[1, 2], repeats=1, baseline=quick, candidate=slow)
    site.run()

    with opened(site.folder / "report.html", width=390) as page:
        expect(page.locator(".curves g.series-1 text")).to_have_text(["conc. 1", "conc. 2"])
        expect(page.locator(".curves g.series-0 circle")).to_have_count(2)
        expect(page.locator(".curves")).to_contain_text("tokens a second per user")
        assert page.evaluate(SMALLEST_TEXT) >= 10


def test_the_arms_alternate_and_failed_requests_are_an_error(site, load):
    baseline = site.baseline.arm(ep=2, dp_attention=True)
    site.leg(**load, concurrency="1,3", repeats=2, baseline=baseline, candidate=site.candidate.arm())
    site.candidate.set(status=500, after=10, every=4)
    result = site.start_leg().finish()
    order = sorted((each["time"], name) for name in ("baseline", "candidate") for each in getattr(site, name).requests)
    turns = [len(list(group)) for _, group in itertools.groupby(name for _, name in order)]

    assert turns[:4] == [5] * 4
    assert [site.summary["throughput"][0]["baseline"][key] for key in ("ep", "dp_attention")] == [2, True]
    assert (result.code, result.counts["error"], site.summary["verdict"]["state"]) == (1, 1, "incomplete")
    assert "of 12 requests failed, which is over 5%" in site.summary["incomplete"]["candidate"]
    assert max(each["attempt"] for each in site.episodes) == 1


OWN_TOKENIZER = """
from transformers import PreTrainedTokenizerFast

class Own(PreTrainedTokenizerFast):
    def __init__(self, *arguments, **options):
        open("loaded", "w").close()
        super().__init__(*arguments, **options)
"""


def test_a_tokenizer_with_code_of_its_own_is_loaded_before_any_arm_starts_as_the_engine_would(site, load):
    model = model_folder(site.outside, FAMILIES["qwen"], generated_card(FAMILIES["qwen"]))
    (model / "own.py").write_text(OWN_TOKENIZER)
    (model / "config.json").unlink()
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": [None, "own.Own"]}}
    (model / "tokenizer_config.json").write_text(json.dumps(config))
    site.env["HF_HOME"] = str(site.outside / "hub")
    site.leg(**load | {"model": model, "scripted": False}, concurrency=1, repeats=1, candidate=site.candidate.arm())

    assert site.run().code == 1
    assert "the load generator cannot load the tokenizer" in site.summary["verdict"]["reasons"][0]
    assert site.candidate.starts == []
    site.pytest("--leg", "night", "--leg-set", "engine_args=--trust-remote-code --tokenizer-mode hf")
    assert (site.path / "loaded").exists()
    assert site.candidate.requests
