"""Failing before the weights load, and holding arms up between runs."""

import re
import signal
import sys

import pytest

from tests.support.site import SUPPORT, alive


@pytest.mark.slow
def test_doctor_and_a_run_both_list_every_problem_at_once(site):
    site.user.set(key="the-right-key")
    site.env |= {"SIM_KEY": "the-wrong-key", "PYTHONPATH": str(SUPPORT / "nvml"), "FAKE_NVML": "gpus.json"}
    site.write("gpus.json", '[{"uuid": "GPU-a"}]')
    site.quiz(
        model="nobody/nothing",
        user={"model": "sim", "url": site.user.serve(), "api_key_env": "SIM_KEY"},
        baseline={"kind": "command", "command": "no-such-server"},
        candidate={"kind": "smg", "gpus": [5], "tool_parser": "qwen_xlm"},
    )
    doctor, run = site.abgate("doctor", "night"), site.run()

    assert (doctor.code, run.code) == (1, 1)
    for output in (doctor.output, site.summary["verdict"]["reasons"][0]):
        assert "sim refused the key (SIM_KEY)" in output
        assert "no-such-server was not found on PATH" in output
        assert 'candidate.tool_parser is "qwen_xlm", which smg does not know. Did you mean "qwen_xml"?' in output
        assert "candidate.gpus names GPU 5, but this host has 1 GPU" in output
        assert "nobody/nothing is not a folder, and the hub did not give it" in output
        assert "the-wrong-key" not in output


def test_a_missing_key_is_named_and_no_arm_starts(site):
    site.quiz(user={"model": "gpt-5.2"})

    assert "OPENAI_API_KEY is not set" in site.run().output
    assert site.baseline.starts == []


@pytest.mark.slow
def test_doctor_passes_the_demo(site):
    site.starter()
    result = site.abgate("doctor", "demo")

    assert result.code == 0
    assert "ok    harness" in result.output
    assert "on trust" not in result.output


def test_doctor_says_when_no_driver_can_confirm_the_gpus(site):
    site.write("no-driver/pynvml.py", "class NVMLError(Exception): ...\ndef nvmlInit(): raise NVMLError\n")
    site.env["PYTHONPATH"] = "no-driver"
    site.quiz(candidate=site.candidate.arm() | {"gpus": [5]})

    assert "GPU numbers are taken on trust" in site.abgate("doctor", "night").output


@pytest.mark.slow
def test_a_run_attaches_to_arms_that_are_up_only_if_their_settings_are_the_same(site):
    site.quiz()
    up = site.start("abgate", "up", "night")
    up.wait_for_output("now attaches")

    same = site.pytest("legs.toml::night::retail::task-1.t0", "--leg-set", "tasks=2")
    assert same.counts == {"passed": 1}
    assert f"attached to the arms that `abgate up` holds (pid {up.process.pid})" in same.output
    # A script's hash does not cover what it imports, so `abgate up` restarted it for this run.
    assert len(site.candidate.starts) == 2

    other = site.run("--leg-set", "candidate.tool_parser=x")
    assert "not using the arms that `abgate up` holds" in other.output
    assert len(site.candidate.starts) == 3

    assert alive(site.candidate.starts[1]["pid"])
    up.process.send_signal(signal.SIGTERM)
    assert up.finish().code == 0


def test_up_ends_when_an_arm_dies_and_quotes_no_error_that_the_arm_lived_through(site):
    arm = site.candidate.arm()
    arm["command"] = ["sh", "-c", 'echo "ImportError: an optional part is missing"; exec "$@"', "sh", *arm["command"]]
    site.quiz(candidate=arm)
    up = site.start("abgate", "up", "night")
    up.wait_for_output("now attaches")
    site.find("candidate.json").kill()
    result = up.finish()

    assert result.code == 2
    assert "candidate died: command was killed by signal 9" in result.output
    assert "an optional part" not in result.output


@pytest.mark.slow
def test_doctor_says_what_an_installed_vllm_lacks(site):
    def install(name, version):
        info = f"engine/lib/python3.11/site-packages/{name}-{version}.dist-info"
        site.write(f"{info}/METADATA", f"Name: {name}\nVersion: {version}\n")

    site.write("engine/bin/vllm", "#!/bin/sh\n").chmod(0o755)
    site.write("weights/config.json", "{}")
    install("vllm", "0.35.0")
    install("flashinfer_python", "0.7.6")
    site.quiz(
        model="weights", venv="engine", baseline={"kind": "vllm", "gpus": [0]}, candidate={"kind": "smg", "gpus": [1]}
    )
    lacking, on_cpu = site.abgate("doctor", "night"), site.abgate("doctor", "night", "--set", "device=cpu")
    for name in ("flashinfer_cubin", "flashinfer_jit_cache", "smg_grpc_servicer"):
        install(name, "0.7.6+cu130")
    whole = site.abgate("doctor", "night")

    assert (lacking.code, whole.code) == (1, 0)
    assert re.search(r"^warn .*`vllm download-kernels`", lacking.output, re.MULTILINE)
    assert re.search(r"^FAIL  candidate: .*vllm\[grpc\]", lacking.output, re.MULTILINE)
    assert "needs a CPU build of vLLM" in on_cpu.output
    assert "download-kernels" not in on_cpu.output + whole.output


def test_a_vllm_that_the_scripted_engine_cannot_drive_is_named_as_our_limit_before_it_starts(site):
    site.write("engine/bin/vllm", f"#!{sys.executable}\n").chmod(0o755)
    site.write("checkout/vllm/__init__.py", "")
    old = {"kind": "vllm", "venv": "engine", "env": {"PYTHONPATH": str(site.path / "checkout")}}
    site.quiz(model="scripted-qwen", baseline=old)
    result = site.abgate("doctor", "night", "--scripted")

    assert result.code == 1
    assert re.search("cannot drive this vllm.*no failure of that program", result.output)


def test_doctor_names_a_retired_model_and_a_cap_that_cannot_be_kept(site):
    site.quiz(user={"model": "gpt-4.1-nano", "url": site.user.serve()}, max_cost=5)
    assert "warn  gpt-4.1-nano was retired on 2026-10-23" in site.abgate("doctor", "night").output

    result = site.abgate("doctor", "night", "--leg-set=user.model=sim")
    assert (result.code, 'max_cost needs the price of "sim"' in result.output) == (1, True)
