"""`abgate report RUN...` rebuilds a run's reports from its records, or joins the shards of a run into one."""

import argparse
import contextlib
import os
from pathlib import Path

from pytest_abgate.cli.output import exit_code, say, show_summary
from pytest_abgate.comparison import shards
from pytest_abgate.errors import InputError, RunError
from pytest_abgate.judge.catalogue import catalogue_of
from pytest_abgate.records import ROLES
from pytest_abgate.report.files import write_all
from pytest_abgate.report.summarize import summarize
from pytest_abgate.results.pairs import Results
from pytest_abgate.results.records import RunRecords
from pytest_abgate.stats.verdict import RED
from pytest_abgate.store.folder import RunFolder, find_runs
from pytest_abgate.store.secrets import Secrets
from pytest_abgate.store.writer import RUNS, RunWriter, new_folder


def run(arguments: argparse.Namespace) -> int:
    given = [Path(each).expanduser() for each in arguments.runs]
    folders = [folder for path in given for folder in find_runs(path) or [RunFolder(path)]]
    split = len(folders) > 1 or folders[0].manifest().shard is not None
    results = Results(shards.join(folders) if split else RunRecords.load(folders[0]))
    summary, secrets = summarize(results), Secrets.among([os.environ], ())
    secrets = secrets.sparing([*results.manifest.identifiers, *catalogue_of(results.manifest.rules), *ROLES])
    out = Path(arguments.out).expanduser() if arguments.out else None
    in_place = not split and (out is None or out.resolve() == folders[0].path.resolve())
    path = folders[0].path if in_place else out or new_folder(Path(RUNS, summary.leg))
    if not in_place and RunFolder(path).manifest_path.exists():
        raise InputError(f"{path} already holds a run. Name another --out.")
    try:
        with contextlib.closing(RunWriter(path, secrets, resume=in_place)) as writer:
            if not in_place:
                shards.store(results.records, folders, writer)
            write_all(writer, summary, results, gate=arguments.gate)
    except OSError as error:
        raise RunError(f"cannot write to {path}: {error.strerror}. Name another --out.") from None
    show_summary(summary)
    say(f"reports: {path}")
    return 0 if summary.verdict.state in RED and not arguments.gate else exit_code(summary.verdict.state)
