"""Kills pytest, a harness worker or an arm at seeded moments of a real τ² run, and resumes it each time.

The long form: python -m tests.support.soak --kills 50 --tasks 114
"""

import argparse
import contextlib
import random
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.site import Site, wait_for

VICTIMS = {
    "pytest": None,
    "harness": "tau2/worker.py",
    "baseline": "scripted.server /",
    "candidate": "grpc_worker",
}


@dataclass
class Report:
    kills: Counter
    undisturbed: dict
    disturbed: dict
    played_twice: list
    left_running: list


def figures(summary):
    arms = {arm: [summary[arm][key] for key in ("scores", "faults", "tokens")] for arm in ("baseline", "candidate")}
    return arms | {key: summary[key] for key in ("verdict", "per_domain", "overall", "lost", "replay", "coverage")}


def strike(site, run, draws):
    """Whom it killed, or None if the run was over first."""
    # Mostly while episodes are being played, and sometimes while things are still starting.
    if draws.random() < 0.8:
        before = len(site.episodes)
        wait_for(lambda: len(site.episodes) > before or run.process.poll() is not None, 300)
        time.sleep(draws.uniform(0, 0.5))
    else:
        wait_for(lambda: "writing to" in run.output or run.process.poll() is not None)
        time.sleep(draws.uniform(0, 5))
    for victim in draws.sample(list(VICTIMS), len(VICTIMS)):
        with contextlib.suppress(psutil.NoSuchProcess):
            if run.process.poll() is None and (
                process := site.find(VICTIMS[victim]) if VICTIMS[victim] else run.process
            ):
                process.kill()
                return victim
    return None


def soak(site, kills, tasks, seed):
    script = {"seed": seed, "wrong_action": 0.1, "quirks": {"unclosed_think": 0.3}, "delay": 0.3}
    smg = {"kind": "smg", "tool_parser": "qwen_xml", "reasoning_parser": "qwen3"}
    arms = {"baseline": {"kind": "scripted"}, "candidate": smg}
    site.leg(model="qwen", domains="telecom", tasks=tasks, concurrency=2, replay_turns=8, script=script, **arms)
    site.start_leg("--leg-dir=undisturbed").finish(3600)

    draws, killed = random.Random(seed), Counter()
    run = site.start_leg()
    while killed.total() < kills and (victim := strike(site, run, draws)):
        killed[victim] += 1
        # A run carries on after losing a harness worker, unless that was still starting.
        if victim != "harness" or ends_soon(site, run):
            run.finish(3600)
            wait_for(lambda: not site.processes(), 30)
            run = site.start_leg("--leg-resume")
    run.finish(3600)
    site.start_leg("--leg-resume").finish(3600)

    scored = Counter((each["arm"], each["task"], each["trial"]) for each in site.scored())
    disturbed = figures(site.summary)
    site.folder = site.path / "undisturbed"
    twice = [key for key, count in scored.items() if count > 1]
    return Report(killed, figures(site.summary), disturbed, twice, site.processes())


def ends_soon(site, run):
    before = len(site.scored())
    wait_for(lambda: len(site.scored()) > before or run.process.poll() is not None, 300)
    return run.process.poll() is not None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in (("--kills", 50), ("--tasks", 114), ("--seed", 1)):
        parser.add_argument(option, type=int, default=default)
    with tempfile.TemporaryDirectory() as root, contextlib.redirect_stdout(None):
        report = soak(Site(Path(root)), **vars(parser.parse_args()))
    print(f"kills: {report.kills.total()} {dict(report.kills)}")
    print(f"the same figures: {report.disturbed == report.undisturbed}; coverage: {report.disturbed['coverage']}")
    print(f"scored twice: {report.played_twice}; left running: {report.left_running}")
    raise SystemExit(report.disturbed != report.undisturbed or bool(report.played_twice or report.left_running))
