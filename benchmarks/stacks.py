"""Runs conformance on each stack, in each family and API, and writes the tables into docs/reference/stacks.md.

With the names of stacks as arguments, it only prints their rows.
"""

import contextlib
import io
import re
import secrets
import sys
import tomllib
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.nightly import new_site
from tests.support.site import ROOT, environment_of
from tests.support.stacks import OFFLINE, PARSERS, arm
from tests.support.staging import real_templates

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
_COUNTED = ("values", "schemas", "shapes")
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
        keys: dict[str, Any] = {"domains": ", ".join(_COUNTED), "apis": APIS, "startup_timeout": 180}
        if family == "harmony" and stack in ("sglang", "dynamo"):  # The others do not read its template.
            keys["chat_template"] = real_templates()["gptoss"]
        if family == "qwen":
            keys["domains"] += ", sampling, grammars, edges"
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
    failed = [api_of(each["task"]) for each in summary["lost"] if each["domain"] in _COUNTED]
    return " / ".join(str(failed.count(api)) if api in played else "–" for api in APIS)


def of_fields(summary: dict[str, Any]) -> list[str]:
    """Name the cases of each group that fail through chat."""
    lost = [each for each in summary["lost"] if not each["task"].startswith(APIS)]
    names = [(each["domain"], re.sub("^(field|grammar)-|-whole$", "", each["task"])) for each in lost]
    groups = ("sampling", "grammars", "edges")
    return [", ".join(f"`{name}`" for domain, name in names if domain == group) or "none" for group in groups]


def rows(stack: str) -> tuple[list[str], list[str]]:
    """Return a stack's row in the table of failed tests, and in that of fields."""
    summaries = [play(stack, family) for family in PARSERS["vllm"]]
    versions = dict.fromkeys(filter(None, (each["version"] for each in summaries[0]["candidate"]["programs"])))
    for summary in summaries:
        if summary["verdict"]["state"] == "incomplete":
            print(f"{stack}, {summary['harness']['version']}: {summary['verdict']['reasons'][0]}", file=sys.stderr)
    title = STACKS[stack][0]
    both = [title, ", ".join(reversed(versions)), *map(cell, summaries)], [title, *of_fields(summaries[0])]
    print(*map(line, both), sep="\n", flush=True)
    return both


def line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def write_table(head: Sequence[str], body: Sequence[Sequence[str]]) -> None:
    table = "\n".join([line(head), "|---" * len(head) + "|", *map(line, body), ""])
    old = re.escape(line(head[:2])) + r".*\n(\|.*\n)+"
    _PAGE.write_text(re.sub(old, lambda _: table, _PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    with ProcessPoolExecutor(2) as pool:
        failed, fields = zip(*pool.map(rows, sys.argv[1:] or STACKS), strict=True)
    if not sys.argv[1:]:
        write_table(["Stack", "Version", *PARSERS["vllm"]], failed)
        write_table(["Stack", "Sampling fields", "Grammars", "Edges"], fields)
