"""Starts the stand-in for BFCL, and writes the commands of BFCL's own runner."""

import json
import shlex
import subprocess
import sys

from pytest_abgate.suites.bfcl.data import CATEGORIES, Data
from tests.support.site import SUPPORT, environment_of, listening, wait_for

_REGISTERING = """
from bfcl_eval.constants.model_config import MODEL_CONFIG_MAPPING, ModelConfig
from bfcl_eval.model_handler.api_inference.openai_completion import OpenAICompletionsHandler
MODEL_CONFIG_MAPPING["m-FC"] = ModelConfig("m", "m", "", "", "", OpenAICompletionsHandler, underscore_to_dot=True)
from bfcl_eval.__main__ import cli
cli()
"""
"""The `bfcl` command, which takes only models that are registered."""


def serve(site, *options):
    port = site.ports.take()
    command = [sys.executable, SUPPORT / "bfcl_standin.py", environment_of("bfcl"), f"--port={port}", *options]
    site.own.append(subprocess.Popen(command))
    wait_for(lambda: listening(port))
    return f"http://127.0.0.1:{port}/v1"


def stock_command(site, folder, url, tasks):
    """A shell command that generates and evaluates the first entries of each category, or with 0 all of them."""
    data = Data.find(environment_of("bfcl"))
    ids = {name: [entry["id"] for entry in data.entries(name)[: tasks or None]] for name in CATEGORIES}
    root = site.write(f"{folder}/test_case_ids_to_generate.json", json.dumps(ids)).parent
    variables = [f"BFCL_PROJECT_ROOT={root}", f"OPENAI_BASE_URL={url}", "OPENAI_API_KEY=none"]
    bfcl = ["env", *variables, str(environment_of("bfcl") / "bin/python"), "-c", _REGISTERING]
    generate = [*bfcl, "generate", "--model=m-FC", "--run-ids", "--num-threads=16"]
    evaluate = [*bfcl, "evaluate", "--model=m-FC", f"--test-category={','.join(CATEGORIES)}", "--partial-eval"]
    return ["sh", "-c", f"{shlex.join(generate)} && {shlex.join(evaluate)}"]
