"""Parses the command line, and runs one subcommand."""

import argparse
import atexit
import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from pytest_abgate.errors import AbgateError, InputError
from pytest_abgate.report.text import one_line

USAGE_ERROR = 4
_MODULES = {
    **dict.fromkeys(("init", "legs", "domains"), "legs"),
    **dict.fromkeys(("up", "replay"), "arms"),
    **dict.fromkeys(("case", "explore", "known"), "cases"),
    **dict.fromkeys(("report", "show", "compare"), "results"),
    **dict.fromkeys(("sweep", "collect"), "sweep"),
    "conformance": "server",
    "doctor": "doctor",
    "plan": "plan",
}
"""The module that has each subcommand's `run_` function. Only that one is imported, so that commands start soon."""


class _Parser(argparse.ArgumentParser):
    """An argument parser that answers bad arguments with one line and pytest's exit code for a usage error."""

    def error(self, message: str) -> NoReturn:
        # argparse's own code is 2, which here means an incomplete run.
        self.exit(USAGE_ERROR, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (share := float(text)) < 1:
            return share
    raise argparse.ArgumentTypeError(f"{text} is not a share from 0 to 1; for 5 points, write 0.05")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1 up")
    return int(text)


def _leg_options() -> _Parser:
    """Return the options that change a leg, under pytest's names for them and under shorter ones."""
    parser = _Parser(add_help=False)
    parser.add_argument("--legs-file", default="legs.toml", metavar="FILE", help="default: legs.toml")
    parser.add_argument("--leg-set", "--set", action="append", default=[], metavar="KEY=VALUE", help="override a key")
    parser.add_argument("--leg-smoke", "--smoke", action="store_true", help="one domain, one trial, three tasks")
    parser.add_argument("--leg-scripted", "--scripted", action="store_true", help="scripted tokens in place of weights")
    return parser


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="abgate", description="The tools around `pytest --leg NAME`.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, job: str, *, leg: bool = False) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=job, description=job, parents=[_leg_options()] if leg else [])

    add("init", "write the starter legs.toml here")
    legs = add("legs", "list the legs, or print their launch commands", leg=True)
    legs.add_argument("names", nargs="*", metavar="NAME")
    legs.add_argument("--github-matrix", action="store_true", help="print a GitHub Actions matrix instead")
    add("doctor", "run every check that needs no GPU time", leg=True).add_argument("name")
    add("domains", "list what a leg's suite can run here, and what each domain lacks", leg=True).add_argument("name")
    add("up", "hold a leg's arms in the foreground, for pytest runs to attach to", leg=True).add_argument("name")

    conformance = add("conformance", "test a running server; what follows -- goes to pytest")
    conformance.add_argument("url", metavar="URL", help="such as http://127.0.0.1:8000")
    conformance.add_argument("model", metavar="MODEL", help="the name under which it serves the model")
    conformance.add_argument("--api-key-env", metavar="NAME", help="the variable that holds its key")

    show = add("show", "print one pair side by side")
    show.add_argument("run", metavar="RUN", help="a run's folder")
    show.add_argument("node", metavar="NODE_ID", help="a pair's node id, or its end: retail::task-5.t0")
    show.add_argument("--full", action="store_true", help="do not shorten long messages")

    case = add("case", "print a recorded turn as a [[case]] for the conformance suite")
    case.add_argument("run", metavar="RUN", help="a run's folder")
    case.add_argument("node", metavar="NODE_ID", help="a pair's node id, or its end: retail::task-5.t0")
    case.add_argument("--turn", type=_positive, metavar="N", help="default: the first turn on which the arms differ")
    case.add_argument("--arm", choices=("baseline", "candidate"), help="the arm whose episode has the turn")
    case.add_argument("--shrink", action="store_true", help="start the run's frontends, and make the case smaller")
    case.add_argument("--legs-file", metavar="FILE", help="for --shrink; default: the run's own")
    case.add_argument("--leg-set", "--set", action="append", default=[], metavar="KEY=VALUE", help="for --shrink")
    explore = add("explore", "generate conformance cases, and print the smallest of each new defect", leg=True)
    explore.add_argument("name")
    explore.add_argument("--seconds", type=_positive, default=60, metavar="N", help="once the arms are up; default: 60")
    explore.add_argument("--seed", type=int, metavar="S", help="default: a new one, which is printed")
    explore.add_argument("--out", metavar="FILE", help="add the cases to this file instead of printing them")
    known = add("known", "print a [[known]] entry for each defect of a run's candidate")
    known.add_argument("run", metavar="RUN", help="a run's folder")

    compare = add("compare", "give the verdict on saved results")
    for side in ("baseline", "candidate"):
        compare.add_argument(side, help="a result file, a folder of them, or one arm of our runs: RUN:baseline")
    compare.add_argument(
        "--tolerance", type=_share, help="the drop that does not matter (default: the candidate's run's, or else 0.02)"
    )
    compare.add_argument("-v", "--verbose", action="store_true", help="print every figure and finding")
    compare.add_argument("--json", metavar="FILE", help="also write the summary here")
    compare.add_argument("--html", metavar="FILE", help="also write the report here")

    report = add("report", "rebuild a run's reports from its records, or join shards")
    report.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder, or those of all its shards")
    report.add_argument("--out", metavar="DIR", help="default: the run's own folder; for shards, a new one")
    report.add_argument("-v", "--verbose", action="store_true", help="print every figure and finding")
    report.add_argument("--gate", action="store_true", help="a regression or a change fails")

    plan = add("plan", "say what drop a leg can detect, and what a given drop would cost", leg=True)
    plan.add_argument("name")
    plan.add_argument("--from", dest="run", metavar="RUN", help="take difficulty, time and cost from this run")
    plan.add_argument("--drop", type=_share, action="append", help="a drop in pass^1, such as 0.05; repeatable")

    replay = add("replay", "send a saved run's requests to a leg's arms again", leg=True)
    replay.add_argument("run", metavar="RUN", help="a run's folder")
    replay.add_argument("--leg", dest="name", metavar="NAME", help="default: the run's own leg")
    replay.add_argument("--json", metavar="FILE", help="also write the result here")

    sweep = add("sweep", "run many legs, here or on Slurm; what follows -- goes to each pytest", leg=True)
    sweep.add_argument("names", nargs="+", metavar="NAME", help="a leg, a matrix, or a pattern such as 'glm*'")
    sweep.add_argument("--slurm", action="store_true", help="submit each as a job")
    sweep.add_argument("--resume", "--leg-resume", action="store_true", help="finish each leg's latest run")
    sweep.add_argument("--jobs", type=_positive, metavar="N", help="legs at once, here (default: the CPUs, 2 to 8)")
    sweep.add_argument("--dir", default="abgate-runs", help="where the runs go (default: abgate-runs)")
    collect = add("collect", "give one table of many runs")
    collect.add_argument("folders", nargs="+", metavar="DIR", help="a folder that holds runs, at any depth")
    collect.add_argument("--expect", action="append", default=[], metavar="NAMES", help="legs that have to be there")
    collect.add_argument("--legs-file", default="legs.toml", metavar="FILE", help="where --expect looks a matrix up")
    for each in (sweep, collect):
        each.add_argument("--gate", "--leg-gate", action="store_true", help="a regression or a change fails")
        for form in ("json", "csv", "markdown", "html"):
            each.add_argument(f"--{form}", metavar="FILE", help="also write the table here")
    return top


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # Spares the interpreter its last collections.
    words = list(sys.argv[1:] if argv is None else argv)
    cut = words.index("--") if words[:1] in (["sweep"], ["conformance"]) and "--" in words else len(words)
    arguments = parser().parse_args(words[:cut], argparse.Namespace(pytest_args=words[cut + 1 :]))
    try:
        module = importlib.import_module(f"pytest_abgate.cli.{_MODULES[arguments.command]}")
        code: int = getattr(module, f"run_{arguments.command}")(arguments)
        sys.stdout.flush()
    except AbgateError as error:
        print(f"abgate: {one_line(str(error))}", file=sys.stderr)
        return USAGE_ERROR if isinstance(error, InputError) else 2
    except MemoryError:
        print("abgate: the input does not fit in the memory that this process may use.", file=sys.stderr)
        return USAGE_ERROR
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return code
