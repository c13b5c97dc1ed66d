"""Cases from τ²: each domain's real tool schemas, and one expected call of each tool."""

import asyncio
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pytest_abgate.errors import RunError
from pytest_abgate.files import write_atomically
from pytest_abgate.host.places import cache_dir
from pytest_abgate.records import slug
from pytest_abgate.suites.conformance.case import Case, CaseCall
from pytest_abgate.suites.harness import fingerprint
from pytest_abgate.suites.tau2.install import Install
from pytest_abgate.suites.tau2.suite import base_tasks, tau2_process
from pytest_abgate.wire.chat_requests import tool_name

DOMAINS = ("retail", "airline", "telecom")
Tools = dict[str, list[dict[str, Any]]]
"""The tools of the agent, and of the user."""
_asking = asyncio.Lock()


def cases(install: Install, domain: str) -> list[Case]:
    """Make a case for each tool from its longest expected call. The schemas are added when the case is played."""
    actions = [
        action
        for task in base_tasks(install, domain)
        for action in (task.data.get("evaluation_criteria") or {}).get("actions") or ()
    ]
    longest = {each["name"]: each for each in sorted(actions, key=lambda each: len(json.dumps(each["arguments"])))}
    return [
        Case(
            name=slug(f"{domain[0]}-{name}")[:31],
            calls=(CaseCall(name=name, arguments=action["arguments"]),),
            chunks=(5,),
        )
        for name, action in sorted(longest.items())
    ]


def offered(tools: Tools, case: Case) -> list[dict[str, Any]]:
    """All the tools of whichever party makes the case's call."""
    return next((each for each in tools.values() if case.calls[0].name in map(tool_name, each)), [])


async def tools(
    install: Install, domains: Collection[str], environment: Mapping[str, str], log: Path
) -> dict[str, Tools]:
    """Ask the harness for each domain's tools. Importing it takes seconds, so answers are cached until it changes."""
    path = cache_dir() / f"tau2-tools-{fingerprint(install.package, install.package.rglob('*.py'))}.json"
    async with _asking:
        known: dict[str, Tools] = json.loads(path.read_bytes()) if path.exists() else {}
        if missing := [domain for domain in domains if domain not in known]:
            process = tau2_process(install, environment, log)
            try:
                for domain in missing:
                    answer = await process.ask({"tools_of": domain})
                    if "error" in answer:
                        raise RunError(f"τ² did not list its {domain} tools: {answer['error']}")
                    known[domain] = {party: answer[party] for party in ("assistant", "user")}
            finally:
                await process.stop()
            write_atomically(path, json.dumps(known).encode())
    return known
