"""`abgate replay RUN --leg NAME`"""

import argparse
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import exit_code, save_json, say
from pytest_abgate.report.replay import lines, replay_report
from pytest_abgate.run.launches import is_scripted, keys_used
from pytest_abgate.run.manifest import scripted_notice
from pytest_abgate.run.recheck import recheck
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.store.writer import RUNS, new_folder


def run(arguments: argparse.Namespace) -> int:
    saved = RunFolder(Path(arguments.run).expanduser())
    manifest = saved.manifest()
    arguments.name = arguments.name or manifest.leg
    # A scripted run's requests are cues, which mean nothing to real weights.
    arguments.leg_scripted |= manifest.settings.get("scripted") is True
    setup = leg.load(arguments)
    logs = Path.cwd() / RUNS / setup.leg.name / "replay"
    answers = leg.run_until_signal(recheck(setup, saved, lambda: new_folder(logs), say))
    report = replay_report(answers, setup.leg.known_faults, keys_used(setup, "candidate"))
    if notice := scripted_notice([role for role in setup.roles if is_scripted(setup, role)], setup.roles):
        say(notice)
    for line in lines(report):
        say(line)
    save_json(arguments.json, report)
    return exit_code(report.verdict.state)
