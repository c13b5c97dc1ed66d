"""Real weights on a CPU. A real server does not repeat itself, so these tests leave the scores open."""

import json
import os

import certifi
import huggingface_hub
import pytest
from huggingface_hub.errors import HfHubHTTPError

from pytest_abgate.store.recording import Recording
from tests.support.site import environment_of, wait_for

pytestmark = pytest.mark.heavy
GRANITE, SMOLLM = "ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM2-135M-Instruct"


def go_online(site, model):
    try:
        huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(model, "model.safetensors"))
    except HfHubHTTPError as error:
        if error.response.status_code not in (401, 403, 404):
            raise
        pytest.skip(f"the hub refuses the weights of {model}: {error}")
    site.env |= {"HF_HUB_OFFLINE": "0", "HF_HOME": huggingface_hub.constants.HF_HOME}
    site.env["SSL_CERT_FILE"] = os.environ.get("SSL_CERT_FILE", certifi.where())


def recorded_replies(folder):
    """Read a run's replies, and check that each has as many recorded ids as its usage says."""
    recording, replies = Recording.open(folder), []
    for episode in (each for key in recording.manifest.pairs for each in recording.episodes(key)):
        for _, exchange, tokens in recording.turns(episode):
            reply = json.loads(exchange.response)
            usage = reply["usage"]
            assert (len(tokens.prompt), len(tokens.output)) == (usage["prompt_tokens"], usage["completion_tokens"])
            replies.append(reply["choices"][0]["message"])
    return replies


def play_demo(site, leg, *options):
    """Run a real demo, check that SMG reads each turn alike, and return its replies."""
    go_online(site, GRANITE)
    site.starter()
    (site.path / ".envs").mkdir()
    for name in ("sglang", "bfcl"):
        (site.path / ".envs" / name).symlink_to(environment_of(name))
    result, summary = site.pytest("--leg", leg, "--leg-dir=run", *options), site.summary
    replies = recorded_replies(site.folder.rename(site.path / "night"))

    assert (result.code, summary["scripted"], summary["coverage"]["unscored"]) == (0, False, [])
    assert any(each.get("tool_calls") for each in replies)
    assert [summary["cross_check"][count] for count in ("turns", "unchecked", "reply_differs")] == [len(replies), 0, 0]
    assert len(json.loads((site.path / "night/manifest.json").read_text())["baseline"]["commit"]) == 40
    return replies


def test_the_real_model_makes_calls_in_tau2(site):
    assert play_demo(site, "demo-real-tau2")


def test_the_real_demo_s_calls_are_read_alike_by_smg_and_later_by_vllm(site, vllm_venv):
    replies = play_demo(site, "demo-real", "--leg-set=tasks=1")
    site.env |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(site.outside / "empty-hub")}
    vllm = ("baseline.kind=vllm", f"venv={vllm_venv}", "baseline.tool_parser=hermes", "candidate.engine=vllm")
    options = (f"--leg-set={each}" for each in vllm)
    result = site.pytest("--leg=demo-real", "--leg-from=night", "--leg-dir=run", *options)
    counts = site.summary["cross_check"]

    assert (result.code, counts["turns"], counts["unchecked"], counts["reply_differs"]) == (0, len(replies), 0, 0)


def test_two_arms_with_real_weights_play_on_loopback(site):
    go_online(site, SMOLLM)
    # Checks this frequent would fail the worker during a prompt on any CPU, so they prove that checks are off.
    impatient = "--health-check-interval-secs 1 --health-check-timeout-secs 1"
    site.leg(
        suite="bfcl",
        harness_venv=environment_of("bfcl"),
        domains="simple_python",
        tasks=3,
        model=SMOLLM,
        chat_template="builtin:hermes",
        device="cpu",
        venv=environment_of("sglang-0.5"),
        sampling={"max_tokens": 40},
        request_timeout=1200,
        replay_turns=0,
        baseline={"kind": "sglang", "tool_parser": "qwen"},
        candidate={"kind": "smg", "engine": "sglang", "tool_parser": "qwen", "gateway_args": impatient},
    )
    run = site.start_leg()
    wait_for(lambda: site.episodes or run.process.poll() is not None, 900)
    addresses = site.addresses()
    result, summary = run.finish(), site.summary

    assert (result.code, summary["coverage"]["scored"], summary["scripted"]) == (0, 3, False)
    assert (len(recorded_replies(site.folder)), summary["cross_check"]["unchecked"]) == (6, 0)
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert not list(site.outside.parent.glob("locks/gpu-*"))
    assert "http_error" not in summary["baseline"]["faults"] | summary["candidate"]["faults"]


@pytest.mark.parametrize(
    ("sglang", "more", "state"),
    [("sglang-0.5", "", "regression"), ("sglang", "", "parity"), ("sglang", "--dtype bfloat16", "parity")],
)
def test_the_engine_demo_tells_the_broken_sglang_from_the_mended_one(site, sglang, more, state):
    go_online(site, GRANITE)
    site.starter()
    keys = [f"venv={environment_of(sglang)}", f"engine_args=--random-seed 1 {more}", "osl=32" if more else "osl=12"]
    result = site.pytest("--leg=demo-engine", "--leg-dir=run", "--leg-gate", *(f"--leg-set={each}" for each in keys))
    short = site.summary["logprobs"]["domains"]["short"]

    assert (site.summary["verdict"]["state"], result.code) == (state, int(state == "regression"))
    assert short["noise"] < 1e-8
