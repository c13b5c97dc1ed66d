"""Plays two rows of each Gym environment that `abgate domains` lists as needing nothing more, without a network."""

import contextlib
import io
import re
import sys
from collections.abc import Sequence

from benchmarks.nightly import new_site
from tests.support.site import Site, environment_of
from tests.support.stacks import OFFLINE

_AT_ONCE = 12


def write_leg(site: Site, domains: Sequence[str]) -> None:
    keys = {"harness_venv": environment_of("gym"), "tasks": 2, "trials": 1, "min_score": -1e9, "max_steps": 3}
    keys["allow_code_execution"] = True  # Only the scripted model writes here.
    site.leg(
        suite="gym", model="scripted-qwen", domains=domains, candidate={"kind": "scripted"}, domain_timeout=90, **keys
    )


def listed() -> list[str]:
    with new_site() as site, contextlib.redirect_stdout(io.StringIO()):
        write_leg(site, ["mcqa"])
        lines = site.start("abgate", "domains", "night", prefix=OFFLINE).finish().output.splitlines()
    print(lines[-1])
    return [line.split()[1] for line in lines if re.match("ok.*task", line) and "sandbox" not in line.split(None, 2)[2]]


def play(domains: Sequence[str]) -> dict[str, str]:
    """Return why each domain that does not run fails. One that cannot start stops the others, which are tried again."""
    with new_site() as site, contextlib.redirect_stdout(io.StringIO()):
        write_leg(site, domains)
        site.start("pytest", "--leg=night", "--leg-dir=run", prefix=OFFLINE).finish()
        episodes = {(each["domain"], each["task"]): each for each in site.episodes}
        reason = site.summary["verdict"]["reasons"][0]
    if episodes:
        return {domain: str(each["cause"]) for (domain, _), each in episodes.items() if each["reward"] is None}
    culprit = next((domain for domain in domains if f"[{domain}]" in reason), domains[0])
    others = [domain for domain in domains if domain != culprit]
    return {culprit: reason} | (play(others) if others else {})


if __name__ == "__main__":
    names, failed = sys.argv[1:] or listed(), 0
    for start in range(0, len(names), _AT_ONCE):
        for name, cause in play(names[start : start + _AT_ONCE]).items():
            failed += 1
            print(f"{name}: {cause[:400]}", flush=True)
    print(f"{len(names) - failed} of {len(names)} ran")
