"""Real SGLang and real Dynamo over the scripted model, through all three APIs."""

import json
import subprocess

import pytest

from pytest_abgate.scripted.model_facts import SMALL_LLAMA
from tests.support.setups import starter, steps
from tests.support.site import ROOT, environment_of, wait_for
from tests.support.stacks import OFFLINE, addresses_within, arm

pytestmark = pytest.mark.heavy
LEG = {"suite": "conformance", "model": "scripted-qwen", "apis": "chat, responses, messages"}
SAMPLE = (
    "(whole or stream5) and (one-call or no-call or null-whole or padded or object-in-ref or dots or unclosed-think "
    "or stop-in-text or history-reasoning or json-schema-on or top-logprobs or quoted-in-anyof or entities)"
)
SEEDED_LOGPROBS = """
[[case]]
name = "seeded-top-logprobs"
text = "Four apples."
request = { logprobs = true, top_logprobs = 2, temperature = 0.7, top_p = 0.9, seed = 7 }
"""
DEFECTS = {
    "sglang": {
        "null-whole": "text became null",
        "object-in-ref-whole": "an object became text",
        "messages-stop-in-text-whole": "a stop string is not given as the reason",
    },
    "dynamo": {
        "null-whole": "text became null",
        "padded-whole": "text was trimmed",
        "entities-whole": "entities were decoded",
        "quoted-in-anyof-stream5": "quotes were stripped",
        "object-in-ref-whole": "an object became text",
        "dots-whole": "a valid request got the status 400",
        "unclosed-think-whole": "a call was filed as reasoning",
    },
}


@pytest.mark.parametrize("kind", DEFECTS)
def test_a_stack_s_defects_are_named_and_it_binds_loopback_and_dies_with_its_holder(site, kind):
    site.leg(**LEG, candidate=arm(kind))
    holder = site.start("abgate", "up", "night", prefix=OFFLINE)
    holder.wait_for_output("now attaches")
    addresses = addresses_within(site)
    inside = ("nsenter", f"--target={holder.process.pid}", "--net", "--user", "--preserve-credentials")
    result = site.start("pytest", "--leg=night", "--leg-dir=run", "-k", SAMPLE, prefix=inside).finish()
    holder.process.kill()
    wait_for(lambda: not site.processes())
    failed = [each["task"] for each in site.summary["lost"]]

    assert "attached to the arms" in result.output
    assert addresses == {"127.0.0.1"}
    assert site.summary["verdict"]["state"] == "regression"
    assert not [test for test in failed if "one-call" in test or "no-call" in test]
    for test, kind_of_defect in DEFECTS[kind].items():
        (transcript,) = site.folder.glob(f"transcripts/candidate/*/task-{test}.t0.json")
        faults = json.loads(transcript.read_text())["turns"][0]["faults"]
        assert any(each["kind"].startswith(kind_of_defect) for each in faults)


def test_tau2_scores_1_on_sglang_0_5_alone_and_behind_smg_and_is_cross_checked(site):
    older = {"venv": environment_of("sglang-0.5")}
    site.leg(model="scripted-qwen", baseline=arm("sglang") | older, candidate=arm("smg") | older | {"engine": "sglang"})
    site.run("--leg-smoke", "--leg-scripted")
    summary = site.summary

    assert [summary["overall"]["pass1"][role] for role in ("baseline", "candidate")] == [1, 1]
    assert "--smg-grpc-mode" in summary["candidate"]["programs"][0]["command"]
    assert summary["cross_check"]["same"] == summary["cross_check"]["turns"] > 0


def test_a_flag_that_sglang_has_dropped_stops_a_scripted_run_of_the_example(site):
    venvs = [f"--set={role}.venv={environment_of('sglang')}" for role in ("baseline", "candidate")]
    example = ("dsr1-tp4-ep4-dpa", f"--legs-file={ROOT / 'examples/deepseek-r1.toml'}", "--scripted", *venvs)
    result = site.abgate("up", *example, "--set=mode=concurrent", "--set=candidate.engine_args=--enable-ep-moe-of-old")

    assert result.code == 2
    assert "unrecognized arguments: --enable-ep-moe-of-old" in result.output
    assert "This version has no such flag" in result.output


PARSE = {
    "vllm": "from dynamo.vllm.args import _parse_cli_args; own, engine = _parse_cli_args(flags)",
    "sglang": "from dynamo.sglang.args import parse_args; read = asyncio.run(parse_args(flags)); "
    "own, engine = read.dynamo_args, read.server_args",
}


@pytest.mark.parametrize("engine", PARSE)
def test_the_parsers_of_dynamo_s_real_workers_read_our_flags(site, engine):
    keys = ["candidate.kind=dynamo", f"candidate.engine={engine}", "candidate.tool_parser=hermes", "device=cpu"]
    worker, _ = steps(
        starter("qwen3.6", *keys, "chat_template=builtin:hermes", f"model={small_model(site)}"), "candidate"
    )
    (dynamo,) = environment_of("dynamo").glob("lib/*/site-packages")
    script = f"import asyncio, sys; sys.path.append({str(dynamo)!r}); flags = sys.argv[1:]; {PARSE[engine]}; "
    script += "print(own.dyn_tool_call_parser, own.discovery_backend, own.custom_jinja_template, "
    script += "engine.served_model_name)"
    flags = worker.argv[worker.argv.index(f"dynamo.{engine}") + 1 :]
    command = [*OFFLINE, environment_of("sglang") / "bin/python", "-c", script, *flags]
    printed = subprocess.check_output(command, env=site.env | worker.env | {"VLLM_TARGET_DEVICE": "cpu"}, text=True)
    parser, discovery, template, name = printed.splitlines()[-1].split()

    assert (parser, discovery) == ("hermes", "file")
    assert template.endswith("hermes.jinja")
    assert "weights" in name


def small_model(site):
    site.write("weights/model.safetensors", "")
    return site.write("weights/config.json", json.dumps(SMALL_LLAMA)).parent


def test_a_prompt_that_only_another_api_changes_is_found(site):
    """SGLang 0.5 writes earlier thinking into the content if it comes through Messages."""
    site.leg(**LEG, candidate=arm("sglang") | {"venv": environment_of("sglang-0.5")})
    site.run("-k", "history-reasoning-whole")

    assert [each["task"] for each in site.summary["lost"]] == ["messages-history-reasoning-whole"]
    assert any("through /v1/messages and not through chat" in each["kind"] for each in site.summary["defects"])


@pytest.mark.parametrize("kind", ["vllm", "sglang", "dynamo"])
def test_a_stack_against_itself_shows_no_difference(site, kind):
    site.write("cases.toml", SEEDED_LOGPROBS)
    site.leg(**LEG, cases="cases.toml", baseline=arm(kind), candidate=arm(kind))
    result = site.start("pytest", "--leg=night", "--leg-dir=run", "--leg-gate", "-k", SAMPLE, prefix=OFFLINE).finish()

    assert (result.code, site.summary["verdict"]["state"]) == (0, "parity")
    assert site.summary["coverage"]["scored"] > 50
