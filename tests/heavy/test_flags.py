"""Our commands and workflows, before the real programs' own parsers."""

import json
import re
import subprocess

import pytest

from pytest_abgate.resolve import launches
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.request import LegRequest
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


def test_sglang_s_own_parser_reads_our_flags_as_we_mean_them(site):
    variants = [
        ("dsr1-tp4", ()),
        ("dsr1-tp4-ep4-dpa", ("gpu_memory_utilization=0.8", "candidate.tool_parser=deepseekv3")),
        ("dsr1-tp4", ("candidate.kind=smg", "candidate.engine=sglang")),
        ("dsr1-tp4", ("nodes=2",)),
    ]
    commands = [
        launches.preview(ResolvedLeg.load(LegRequest(EXAMPLE, *each)), "candidate").steps[0].argv for each in variants
    ]
    given = json.dumps([argv[argv.index("serve") + 1 :] for argv in commands])
    python = environment_of("sglang") / "bin/python"
    printed = subprocess.run(
        [python, "-c", PARSE], input=given, env=site.env, text=True, stdout=subprocess.PIPE, check=True
    )
    plain, attention, worker, second = json.loads(printed.stdout.splitlines()[-1])

    assert (plain["tp_size"], plain["ep_size"], plain["enable_dp_attention"], plain["mem_fraction_static"]) == (
        4,
        1,
        False,
        None,
    )
    assert (plain["host"], plain["context_length"], plain["reasoning_parser"]) == ("127.0.0.1", 10240, "deepseek-r1")
    assert (attention["ep_size"], attention["dp_size"], attention["enable_dp_attention"]) == (4, 4, True)
    assert (attention["mem_fraction_static"], attention["tool_call_parser"]) == (0.8, "deepseekv3")
    assert (worker["smg_grpc_mode"], worker["reasoning_parser"]) == (True, None)
    assert (second["nnodes"], second["node_rank"], second["dist_init_addr"]) == (2, 1, "node0:8100")


@pytest.mark.parametrize("workflow", ["examples/nightly.yml", ".github/workflows/ci.yml"])
def test_a_workflow_passes_actionlint_and_puts_no_expression_into_a_shell(workflow):
    tools = environment_of("actionlint") / "bin"
    linted = subprocess.run(
        [tools / "actionlint", f"-shellcheck={tools / 'shellcheck'}", workflow],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    scripts = re.findall(r"^( +)(?:- )?run: (.*(?:\n\1  .*)*)", (ROOT / workflow).read_text(), re.MULTILINE)

    assert (linted.returncode, linted.stdout) == (0, "")
    assert scripts
    assert not [script for _, script in scripts if "${{" in script]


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


def test_the_example_workflow_works_on_a_fork_and_tests_all_three_packages_of_the_checkout():
    workflow = (ROOT / "examples/nightly.yml").read_text()

    assert "vars." not in workflow
    assert "./bindings/python ./crates/grpc_client/python ./grpc_servicer" in workflow
    assert "candidate.env.PYTHONPATH=" in workflow
