"""`abgate compare BASELINE CANDIDATE`"""

import argparse
from pathlib import Path

from pytest_abgate.cli.output import exit_code, save, save_json, show_summary
from pytest_abgate.errors import InputError
from pytest_abgate.report import html
from pytest_abgate.report.bare import summarize_scores
from pytest_abgate.report.summarize import summarize
from pytest_abgate.run.registry import load_registry
from pytest_abgate.saved.pairing import DEFAULT_TOLERANCE, pair_sides
from pytest_abgate.saved.scores import ScoreFile
from pytest_abgate.saved.sides import read_side


def run(arguments: argparse.Namespace) -> int:
    sides = {Path(side).resolve() for side in (arguments.baseline, arguments.candidate)}
    if clash := next(
        (path for path in (arguments.json, arguments.html) if path and Path(path).resolve() in sides), None
    ):
        raise InputError(f"writing {clash} would overwrite one of the sides. Name another file.")
    suites = load_registry(Path("legs.toml").absolute()).suites.values()
    notices: list[str] = []
    baseline, candidate = (read_side(side, suites, notices) for side in (arguments.baseline, arguments.candidate))
    tolerance, results = arguments.tolerance, None
    if isinstance(baseline, ScoreFile) and isinstance(candidate, ScoreFile):
        summary = summarize_scores(baseline, candidate, DEFAULT_TOLERANCE if tolerance is None else tolerance)
    elif isinstance(baseline, ScoreFile) or isinstance(candidate, ScoreFile):
        raise InputError("a score file does not say which tasks it covers, so it compares only with another.")
    else:
        summary = summarize(results := pair_sides(baseline, candidate, tolerance, notices))
    show_summary(summary)
    save_json(arguments.json, summary)
    save(arguments.html, lambda: html.plain_page(summary, results))
    return exit_code(summary.verdict.state)
