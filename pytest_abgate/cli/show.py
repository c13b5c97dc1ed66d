"""`abgate show RUN NODE_ID` prints the two episodes of one pair side by side, turn by turn."""

import argparse
import itertools
import shutil
import textwrap
from collections.abc import Iterator
from pathlib import Path

from pytest_abgate.cli.output import say
from pytest_abgate.errors import InputError, suggest
from pytest_abgate.records import PairKey, Turn, slug
from pytest_abgate.report import pair as view
from pytest_abgate.report.text import one_line
from pytest_abgate.results.pairs import Results
from pytest_abgate.results.records import RunRecords
from pytest_abgate.store.folder import RunFolder

_SHORT = 400


def run(arguments: argparse.Namespace) -> int:
    results = Results(RunRecords.load(RunFolder(Path(arguments.run).expanduser())))
    pair = results.pair(_find(results, arguments.node))
    width = max(shutil.get_terminal_size((160, 0)).columns, 60)
    limit = 0 if arguments.full else _SHORT
    half = (width - 3) // 2
    for line in (f"{pair.key}: {view.headline(pair, results)}", *view.explanation_with_rerun(pair, results), ""):
        say(line)
    names = [
        f"{results.manifest.arm(role).name}: {view.reward_text(pair.reward(role))}" for role in results.manifest.roles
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


def _find(results: Results, node: str) -> PairKey:
    """Find a pair by its whole node id, or by as much of the id's end as names only one pair."""
    names = {f"{slug(key.domain)}::{key.name}": key for key in results.manifest.pairs}
    ending = "::".join(node.replace(" ", "::").split("::")[-2:])
    found = [name for name in names if f"::{name}".endswith(f"::{ending}")]
    if len(found) > 1:
        raise InputError(f'"{node}" is in several domains. Write one of: {", ".join(found)}.')
    if not found:
        remedy = suggest(ending, names, f"Name one like {next(iter(names))}." if len(names) > 8 else "")
        raise InputError(f'this run has no pair "{node}". {remedy}')
    return names[found[0]]


def _wrapped(turn: Turn | None, width: int, limit: int) -> Iterator[str]:
    for who, text in view.turn_parts(turn):
        yield from textwrap.wrap(one_line(f"{who}: {text}", limit), width, subsequent_indent="  ")
