"""`abgate show RUN NODE_ID` prints the two episodes of one pair side by side, turn by turn."""

import argparse
import itertools
import shutil
import textwrap
from collections.abc import Iterator

from pytest_abgate.cli.output import say
from pytest_abgate.cli.saved_pair import find_pair, open_results
from pytest_abgate.records import Turn
from pytest_abgate.report import pair as view
from pytest_abgate.report.text import one_line

_SHORT = 400


def run(arguments: argparse.Namespace) -> int:
    results = open_results(arguments.run)
    pair = results.pair(find_pair(results, arguments.node))
    width = max(shutil.get_terminal_size((160, 0)).columns, 60)
    limit = 0 if arguments.full else _SHORT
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
