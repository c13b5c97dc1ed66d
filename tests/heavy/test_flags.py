"""Our commands, before the real programs' own parsers."""

import json
import re
import subprocess

import pytest

from pytest_abgate.plan import launches
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import LegRequest
from tests.support.setups import starter, steps
from tests.support.site import ROOT, environment_of

pytestmark = pytest.mark.heavy
EXAMPLE = ROOT / "examples/deepseek-r1.toml"
PARSE = """
import argparse, json, sys
from sglang.srt.server_args import ServerArgs

parser = argparse.ArgumentParser(allow_abbrev=False)
ServerArgs.add_cli_args(parser)
print(json.dumps([vars(parser.parse_args(each)) for each in json.load(sys.stdin)], default=str))
"""


def read_by_sglang(site, venv, *variants):
    legs = [LegRequest(EXAMPLE, name, (*keys, f"candidate.venv={venv}")) for name, keys in variants]
    commands = [launches.preview(LegPlan.load(each), "candidate").steps[0].argv for each in legs]
    given = json.dumps([argv[argv.index("serve") + 1 :] for argv in commands])
    printed = subprocess.check_output([venv / "bin/python", "-c", PARSE], input=given, env=site.env, text=True)
    return json.loads(printed.splitlines()[-1])


def test_sglang_s_own_parser_reads_our_flags_as_we_mean_them(site):
    plain, attention, second = read_by_sglang(
        site,
        environment_of("sglang"),
        ("dsr1-tp4", ()),
        ("dsr1-tp4-ep4-dpa", ("gpu_memory_utilization=0.8", "candidate.tool_parser=deepseekv3")),
        ("dsr1-tp4", ("nodes=2",)),
    )

    assert [plain[key] for key in ("tp_size", "ep_size", "attn_dp_size", "mem_fraction_static")] == [4, 1, 1, None]
    assert (plain["host"], plain["context_length"], plain["reasoning_parser"]) == ("127.0.0.1", 10240, "deepseek-r1")
    assert (attention["ep_size"], attention["dp_size"], attention["attn_dp_size"]) == (4, 1, 4)
    assert (attention["mem_fraction_static"], attention["tool_call_parser"]) == (0.8, "deepseekv3")
    assert (second["nnodes"], second["node_rank"], second["dist_init_addr"]) == (2, 1, "node0:8100")


def test_sglang_0_5_gets_its_own_flags(site):
    attention, worker = read_by_sglang(
        site,
        environment_of("sglang-0.5"),
        ("dsr1-tp4-ep4-dpa", ()),
        ("dsr1-tp4", ("candidate.kind=smg", "candidate.engine=sglang")),
    )

    assert (attention["ep_size"], attention["dp_size"], attention["enable_dp_attention"]) == (4, 4, True)
    assert (worker["smg_grpc_mode"], worker["reasoning_parser"]) == (True, None)


def test_doctor_refuses_what_sglang_1_cannot_start(site):
    baseline, candidate = {"kind": "sglang", "tool_parser": "qwen25"}, {"kind": "smg", "engine": "sglang"}
    site.quiz(venv=environment_of("sglang"), device="cpu", baseline=baseline, candidate=candidate)
    result = site.abgate("doctor", "night")

    assert result.code == 1
    assert re.search(r"FAIL  baseline: sglang 1.0.1 would not start: .*qwen25 was removed .* use qwen", result.output)
    assert re.search(r'FAIL  candidate: SMG cannot stand in front of SGLang 1.0.1.*mode = "shadow"', result.output)


def test_a_flag_that_vllm_lacks_is_refused_before_anything_starts(site, vllm_venv):
    site.quiz(baseline={"kind": "vllm", "venv": vllm_venv, "gpus": [0], "engine_args": "--swap-spaces 4"})

    assert re.search(r"nothing was started: .*unrecognized arguments: --swap-spaces.*remove it", site.run().output)


VLLM_PARSE = """
import json, sys
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser

parser = FlexibleArgumentParser()
ServeSubcommand().subparser_init(parser.add_subparsers())
print(json.dumps(vars(parser.parse_args(json.load(sys.stdin))), default=str))
"""


def test_vllm_s_own_parser_reads_the_flags_of_a_cpu_arm(site, vllm_venv):
    (step,) = steps(starter("qwen3.6", "device=cpu", "chat_template=builtin:hermes"), "baseline")
    environment = site.env | step.env | {"VLLM_TARGET_DEVICE": "cpu"}
    command = [vllm_venv / "bin/python", "-c", VLLM_PARSE]
    printed = subprocess.check_output(command, input=json.dumps(step.argv[1:]), env=environment, text=True)
    read = json.loads(printed.splitlines()[-1])

    assert (read["tensor_parallel_size"], read["kv_cache_memory_bytes"]) == (1, 4 << 30)
    assert read["chat_template"].endswith("hermes.jinja")
