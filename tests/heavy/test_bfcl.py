"""Real bfcl-eval, through us and through its own runner."""

import json
import subprocess

import psutil
import pytest

from tests.support import bfcl
from tests.support.site import QUICK_PATIENCE, environment_of, wait_for
from tests.support.stacks import arm

pytestmark = pytest.mark.heavy


@pytest.fixture
def leg(site):
    def write(**keys):
        usual = {"suite": "bfcl", "harness_venv": environment_of("bfcl"), "model": "scripted-qwen", "replay_turns": 0}
        site.leg(**usual | {"baseline": {"kind": "scripted"}} | keys)

    return write


def test_a_nightly_leg_needs_only_the_suite_and_its_environment_to_list_every_entry(site):
    site.starter()
    options = ("--leg-set=suite=bfcl", f"--leg-set=harness_venv={environment_of('bfcl')}")

    assert "legs.toml: 4442" in site.pytest("--leg=deepseek-v4", *options, "--collect-only", "-qqq").output
    assert "17 of 23 domains of bfcl can run here" in site.abgate("domains", "deepseek-v4", *options).output


def test_every_category_passes_through_smg_on_each_trial(site, leg):
    leg(candidate=arm("smg"), tasks=1, trials=2, cross_check=False)
    site.run()

    assert [each["reward"] for each in site.episodes] == [1] * 68
    assert site.summary["mean_of_domains"]["pass1"]["candidate"] == 1


def test_a_wrong_tool_parser_is_a_regression_with_its_cause(site, leg):
    leg(candidate=arm("smg") | {"tool_parser": "kimik2"}, domains="simple_python, parallel", tasks=5)
    result = site.run("--leg-gate")

    assert (result.code, site.summary["verdict"]["state"]) == (1, "regression")
    assert {each["cause"] for each in site.summary["lost"]} == {"markup_in_content"}
    assert "candidate.tool_parser" in result.output


def test_rewards_equal_the_stock_runner_s_and_compare_gives_the_same_figures(site, leg):
    urls = {"baseline": bfcl.serve(site), "candidate": bfcl.serve(site, "--one-wrong-in=3")}
    leg(tasks=8, **{role: {"kind": "url", "url": url} for role, url in urls.items()})
    site.run()
    for role, url in urls.items():
        subprocess.run(bfcl.stock_command(site, role, url, tasks=8), check=True, env=site.env, capture_output=True)
        scores = site.path.glob(f"{role}/score/*/*/*_score.json")
        failed = {json.loads(line)["id"] for file in scores for line in file.read_text().splitlines()[1:]}
        assert {each["task"] for each in site.scored(role) if not each["reward"]} == failed
    site.abgate("compare", "baseline", "candidate/score/m-FC", "--json=compared.json")
    compared = json.loads((site.path / "compared.json").read_text())

    assert 30 < len(failed) < 60
    assert [compared[key] for key in ("overall", "mean_of_domains")] == [
        site.summary[key] for key in ("overall", "mean_of_domains")
    ]


def test_a_dead_arm_passes_no_irrelevance_entry_and_the_worker_has_no_key(site, leg):
    site.write("conftest.py", QUICK_PATIENCE)
    site.env |= {"HF_TOKEN": "hf_0123456789abcdef", "DEPLOY_PASSWORD": "0123456789abcdef"}
    site.candidate.set(hold=True, match="tools")
    leg(candidate=site.candidate.arm(), domains="irrelevance", tasks=4)
    run = site.start_leg()
    wait_for(lambda: site.candidate.held)
    children = psutil.Process(run.process.pid).children()
    workers = [each.environ() for each in children if "bfcl/worker.py" in " ".join(each.cmdline())]
    site.candidate.set(exit=1, match="tools")
    run.finish()

    assert (site.scored("candidate"), site.summary["verdict"]["state"]) == ([], "incomplete")
    assert workers
    assert "0123456789abcdef" not in json.dumps(workers)


def test_vllm_and_smg_give_their_engines_the_same_settings_by_default(site, vllm_venv):
    site.starter()
    keys = ("suite=bfcl", f"harness_venv={environment_of('bfcl')}", f"venv={vllm_venv}", "tasks=1", "mode=shadow")
    site.pytest("--leg=qwen3.6", "--leg-scripted", "--leg-dir=run", *(f"--leg-set={each}" for each in keys))
    counts = site.summary["cross_check"]

    assert (counts["turns"] > 34, counts["settings_differ"], counts["unchecked"]) == (True, 0, 0)
    assert json.loads((site.folder / "manifest.json").read_text())["settings"]["domain_timeout"] == 18_000
