"""Has an engine's own parser read a command, so that a flag which it refuses costs no download and no GPU time."""

import subprocess
from collections.abc import Iterator

from pytest_abgate.arms.environment import expand
from pytest_abgate.arms.kind import Step
from pytest_abgate.arms.logs import explained
from pytest_abgate.arms.remedies import saying_whose_flag
from pytest_abgate.errors import RunError
from pytest_abgate.host.programs import Installed
from pytest_abgate.legs.schema import Arm

_PARSERS = {
    "sglang": """
import argparse, sys
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import ServerArgs
load_plugins()
parser = argparse.ArgumentParser(prog="sglang serve")
ServerArgs.add_cli_args(parser)
parser.parse_args(sys.argv[2:])
""",
    "vllm": """
import sys
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser = FlexibleArgumentParser(prog="vllm")
ServeSubcommand().subparser_init(parser.add_subparsers())
parser.parse_args(sys.argv[1:])
""",
}
"""For each package, a program that parses its arguments as `serve` would, and starts nothing."""
_WITHOUT_GPUS = {"CUDA_VISIBLE_DEVICES": "", "VLLM_TARGET_DEVICE": "cpu", "HF_HUB_OFFLINE": "1"}
_USAGE_ERROR = 2
_SECONDS = 300


def flag_problems(arm: Arm, step: Step, program: Installed) -> Iterator[str]:
    """Say if the engine refuses this step's flags. A version whose parser we cannot reach is left to its start."""
    if step.package not in _PARSERS or step.argv[1:2] != ("serve",) or program.python is None:
        return
    command = [str(program.python), "-P", "-c", _PARSERS[step.package], *step.argv[1:]]
    try:
        environment = {**program.environment, **expand(step.env), **_WITHOUT_GPUS}
        parsed = subprocess.run(command, env=environment, capture_output=True, errors="replace", timeout=_SECONDS)
    except (RunError, subprocess.TimeoutExpired):
        return  # Another check names a variable that is not set.
    errors = [line for line in parsed.stderr.splitlines() if "error: " in line]
    if parsed.returncode == _USAGE_ERROR and errors:
        line = saying_whose_flag(errors[-1][:1000], arm.model_dump_json())
        yield str(explained(f"{step.package} {program.version(step.package)} would not start: {line}", line))
