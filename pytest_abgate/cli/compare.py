"""`abgate compare BASELINE CANDIDATE` gives the verdict on two sets of saved results, ours or another program's."""

import argparse
import datetime
from pathlib import Path

from pytest_abgate.cli.output import exit_code, save, save_json, show_summary
from pytest_abgate.comparison.pairing import pair_sides
from pytest_abgate.comparison.score_files import summarize_scores
from pytest_abgate.comparison.scores import ScoreFile
from pytest_abgate.comparison.sides import RunArm, Side, read_side
from pytest_abgate.errors import InputError
from pytest_abgate.records import DEFAULT_TOLERANCE, when
from pytest_abgate.report import html
from pytest_abgate.report.summarize import summarize
from pytest_abgate.resolve.registry import load_registry
from pytest_abgate.results.pairs import Results


def run(arguments: argparse.Namespace) -> int:
    sides = {Path(side).expanduser().resolve() for side in (arguments.baseline, arguments.candidate)}
    for output in (arguments.json, arguments.html):
        if output and Path(output).expanduser().resolve() in sides:
            raise InputError(f"writing {output} would overwrite one of the sides. Name another file.")
    suites = load_registry(Path("legs.toml").absolute()).suites.values()
    notices: list[str] = []
    baseline, candidate = (read_side(side, suites, notices) for side in (arguments.baseline, arguments.candidate))
    tolerance, results = arguments.tolerance, None
    if isinstance(baseline, ScoreFile) and isinstance(candidate, ScoreFile):
        summary = summarize_scores(baseline, candidate, DEFAULT_TOLERANCE if tolerance is None else tolerance)
    elif isinstance(baseline, ScoreFile) or isinstance(candidate, ScoreFile):
        raise InputError("a score file does not say which tasks it covers, so it compares only with another.")
    else:
        results = Results(pair_sides(baseline, candidate, tolerance, notices))
        summary = summarize(results)
    sources = (_source(arguments.baseline, baseline), _source(arguments.candidate, candidate))
    summary = summary.model_copy(update={"sources": sources})
    show_summary(summary, verbose=arguments.verbose)
    save_json(arguments.json, summary)
    save(arguments.html, lambda: html.plain_page(summary, results))
    return exit_code(summary.verdict.state)


def _source(argument: str, side: Side) -> str:
    """Say where a side was read from, and when it ran or was saved."""
    if isinstance(side, RunArm):
        return f"{argument} (run on {when(side.manifest.started)})"
    saved = datetime.datetime.fromtimestamp(Path(argument).expanduser().stat().st_mtime, datetime.UTC)
    return f"{argument} (saved on {when(saved.isoformat())})"
