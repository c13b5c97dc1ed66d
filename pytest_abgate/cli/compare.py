"""`abgate compare BASELINE CANDIDATE`"""

import argparse
from pathlib import Path

from pytest_abgate.cli.output import exit_code, save_json, say
from pytest_abgate.errors import InputError
from pytest_abgate.report import terminal
from pytest_abgate.report.bare import summarize_scores
from pytest_abgate.report.summarize import summarize
from pytest_abgate.run.registry import load_registry
from pytest_abgate.saved.pairing import DEFAULT_TOLERANCE, pair_sides
from pytest_abgate.saved.scores import ScoreFile
from pytest_abgate.saved.sides import read_side


def run(arguments: argparse.Namespace) -> int:
    if arguments.json and Path(arguments.json).resolve() in {
        Path(arguments.baseline).resolve(),
        Path(arguments.candidate).resolve(),
    }:
        raise InputError(f"--json {arguments.json} would overwrite one of the sides. Name another file.")
    suites = load_registry(Path("legs.toml").absolute()).suites.values()
    notices: list[str] = []
    baseline, candidate = (read_side(side, suites, notices) for side in (arguments.baseline, arguments.candidate))
    tolerance = arguments.tolerance
    if isinstance(baseline, ScoreFile) and isinstance(candidate, ScoreFile):
        summary = summarize_scores(baseline, candidate, DEFAULT_TOLERANCE if tolerance is None else tolerance)
    elif isinstance(baseline, ScoreFile) or isinstance(candidate, ScoreFile):
        raise InputError("a score file does not say which tasks it covers, so it compares only with another.")
    else:
        summary = summarize(pair_sides(baseline, candidate, tolerance, notices))
    for line, _ in terminal.lines(summary):
        say(line)
    save_json(arguments.json, summary)
    return exit_code(summary.verdict.state)
