"""Runs conformance on each stack, in each family and API, and writes the table into docs/reference/stacks.md.

With the names of stacks as arguments, it only prints their rows.
"""

import contextlib
import io
import re
import secrets
import sys
import tomllib
from typing import Any

from benchmarks.nightly import new_site
from tests.support.site import ROOT, environment_of
from tests.support.stacks import OFFLINE, PARSERS, arm

APIS = ("chat", "responses", "messages")
STACKS = {
    "vllm": ("vLLM", "vllm"),
    "vllm-rust": ("vLLM's Rust frontend", "vllm"),
    "litellm": ("LiteLLM before vLLM", "vllm"),
    "sglang": ("SGLang", "sglang"),
    "dynamo": ("Dynamo", "dynamo"),
    "smg": ("SMG", "smg"),
    "smg-parsers": ("SMG with Symphony", "smg"),
}
"""Each stack, by its leg in examples/stacks.toml if it has one, with its title and the kind whose parsers it takes."""
_PAGE = ROOT / "docs/reference/stacks.md"


def candidate_of(stack: str, family: str) -> dict[str, Any]:
    legs = tomllib.loads((ROOT / "examples/stacks.toml").read_text(encoding="utf-8"))["leg"]
    example = next((leg["candidate"] for leg in legs if leg["name"] == stack), {})
    own = {key: value for key, value in example.items() if not key.endswith("_parser")}
    return dict(arm(STACKS[stack][1], family) | own)


def play(stack: str, family: str) -> dict[str, Any]:
    with new_site() as site, contextlib.redirect_stdout(io.StringIO()):
        if stack == "litellm":
            site.env["PATH"] = f"{environment_of('litellm') / 'bin'}:{site.env['PATH']}"
        site.env["LITELLM_MASTER_KEY"] = f"sk-{secrets.token_hex(16)}"
        model = "openai/gpt-oss-20b" if family == "harmony" else f"scripted-{family}"
        keys = {"domains": "values, schemas, shapes", "apis": APIS, "startup_timeout": 180}
        site.leg(suite="conformance", model=model, candidate=candidate_of(stack, family), **keys)
        site.start("pytest", "--leg=night", "--leg-dir=run", "-k", "whole or stream5", prefix=OFFLINE).finish()
        return dict(site.summary) | {"episodes": site.episodes}


def cell(summary: dict[str, Any]) -> str:
    """Count the failed tests of each API."""
    if not summary["coverage"]["scored"]:
        return "does not start"
    if summary["coverage"]["scored"] < summary["coverage"]["pairs"]:
        return "dies"

    def api_of(task: str) -> str:
        return next((api for api in APIS if task.startswith(f"{api}-")), "chat")

    played = {api_of(each["task"]) for each in summary["episodes"] if each["reward"] is not None}
    failed = [api_of(each["task"]) for each in summary["lost"]]
    return " / ".join(str(failed.count(api)) if api in played else "–" for api in APIS)


def row(stack: str) -> str:
    summaries = [play(stack, family) for family in PARSERS["vllm"]]
    versions = dict.fromkeys(filter(None, (each["version"] for each in summaries[0]["candidate"]["programs"])))
    for summary in summaries:
        if summary["verdict"]["state"] == "incomplete":
            print(f"{stack}, {summary['harness']['version']}: {summary['verdict']['reasons'][0]}", file=sys.stderr)
    line = f"| {' | '.join([STACKS[stack][0], ', '.join(reversed(versions)), *map(cell, summaries)])} |"
    print(line, flush=True)
    return line


if __name__ == "__main__":
    rows = [row(stack) for stack in sys.argv[1:] or STACKS]
    if not sys.argv[1:]:
        head = ["Stack", "Version", *PARSERS["vllm"]]
        table = "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *rows])
        page = re.sub(r"\| Stack \| Version \|.*\n(\|.*\n)+", lambda _: table + "\n", _PAGE.read_text(encoding="utf-8"))
        _PAGE.write_text(page, encoding="utf-8")
