"""`abgate replay RUN --leg NAME` sends a saved run's requests to a leg's arms again, and judges the answers."""

import argparse
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import exit_code, save_json, say
from pytest_abgate.report.replay import lines, replay_report
from pytest_abgate.resolve.manifest import scripted_notice
from pytest_abgate.run.replay_saved import replay_saved
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.store.writer import RUNS, new_folder


def run(arguments: argparse.Namespace) -> int:
    saved = RunFolder(Path(arguments.run).expanduser())
    manifest = saved.manifest()
    arguments.name = arguments.name or manifest.leg
    # A scripted run's requests are cues, which mean nothing to real weights.
    arguments.leg_scripted |= manifest.settings.get("scripted") is True
    resolved = leg.load(arguments)
    logs = Path.cwd() / RUNS / resolved.leg.name / "replay"
    answers = leg.run_until_signal(replay_saved(resolved, saved, lambda: new_folder(logs), say))
    report = replay_report(answers, resolved)
    scripted = [role for role in resolved.roles if resolved.plans[role].backend == "scripted"]
    if notice := scripted_notice(scripted, resolved.roles):
        say(notice)
    for line in lines(report):
        say(line)
    save_json(arguments.json, report)
    return exit_code(report.verdict.state)
