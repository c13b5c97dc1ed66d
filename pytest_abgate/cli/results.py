"""The subcommands that read saved results: `report`, `show` and `compare`."""

import argparse
import contextlib
import datetime
import itertools
import os
import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path

from pytest_abgate.cli.output import exit_code, save, save_json, say, show_summary
from pytest_abgate.comparison import shards
from pytest_abgate.comparison.pairing import pair_sides
from pytest_abgate.comparison.score_files import ScoreFile, summarize_scores
from pytest_abgate.comparison.sides import RunArm, Side, read_side
from pytest_abgate.errors import InputError, RunError, suggest
from pytest_abgate.judge.catalogue import catalogue_of
from pytest_abgate.plan.registry import load_registry
from pytest_abgate.records import DEFAULT_TOLERANCE, ROLES, PairKey, Turn, when
from pytest_abgate.report import html
from pytest_abgate.report import pair as view
from pytest_abgate.report.files import write_all
from pytest_abgate.report.summarize import summarize
from pytest_abgate.report.text import one_line
from pytest_abgate.store.folder import RunFolder, find_runs
from pytest_abgate.store.secrets import Secrets
from pytest_abgate.store.writer import RUNS, RunWriter, new_folder
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.run_records import RunRecords
from pytest_abgate.verdict.scores import RED

_LONGEST_TURN_TEXT = 400


def run_report(arguments: argparse.Namespace) -> int:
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
    show_summary(summary, verbose=arguments.verbose)
    say(f"reports: {path}")
    return 0 if summary.verdict.state in RED and not arguments.gate else exit_code(summary.verdict.state)


def run_show(arguments: argparse.Namespace) -> int:
    results = open_results(arguments.run)
    pair = results.pair(find_pair(results, arguments.node))
    width = max(shutil.get_terminal_size((160, 0)).columns, 60)
    limit = 0 if arguments.full else _LONGEST_TURN_TEXT
    half = (width - 3) // 2
    for line in (f"{pair.key}: {view.headline(pair, results)}", *view.explanation_with_rerun(pair, results), ""):
        say(line)
    names = [
        f"{results.manifest.arm(role).name}: {view.reward_text(pair.reward(role))}" for role in results.manifest.players
    ]
    say(" | ".join(name.ljust(half) for name in names).rstrip())
    for row in view.rows(pair, results):
        remark = ", the same on both arms" if row.shared and len(names) > 1 else ""
        if row.diverges:
            remark += ", the first divergence"
        say(f"-- turn {row.number}{remark} ".ljust(width, "=" if row.diverges else "-"))
        if row.shared:
            lines = list(_wrapped(row.baseline or row.candidate, width, limit))
        else:
            sides = (_wrapped(turn, half, limit) for turn in (row.baseline, row.candidate))
            lines = [
                f"{left:<{half}} | {right}".rstrip() for left, right in itertools.zip_longest(*sides, fillvalue="")
            ]
        for line in lines:
            say(line)
    return 0


def _wrapped(turn: Turn | None, width: int, limit: int) -> Iterator[str]:
    for who, text in view.turn_parts(turn):
        yield from textwrap.wrap(one_line(f"{who}: {text}", limit), width, subsequent_indent="  ")


def run_compare(arguments: argparse.Namespace) -> int:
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


def open_results(run: str) -> Results:
    return Results(RunRecords.load(RunFolder(Path(run).expanduser())))


def find_pair(results: Results, node: str) -> PairKey:
    """Find a pair by its whole node id, or by as much of the id's end as names only one pair."""
    names = {key.node: key for key in results.manifest.pairs}
    ending = "::".join(node.replace(" ", "::").split("::")[-2:])
    found = [name for name in names if f"::{name}".endswith(f"::{ending}")]
    if len(found) > 1:
        raise InputError(f'"{node}" is in several domains. Write one of: {", ".join(found)}.')
    if not found:
        remedy = suggest(ending, names, f"Name one like {next(iter(names))}." if len(names) > 8 else "")
        raise InputError(f'this run has no pair "{node}". {remedy}')
    return names[found[0]]
