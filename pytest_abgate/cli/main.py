"""Parses the command line, and runs one subcommand."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from pytest_abgate.errors import AbgateError, InputError
from pytest_abgate.report.text import one_line

USAGE_ERROR = 4


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse's own code is 2, which here means an incomplete run.
        self.exit(USAGE_ERROR, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def _leg_options() -> _Parser:
    """Under the names that pytest has for them, and shorter ones."""
    parser = _Parser(add_help=False)
    parser.add_argument("--legs-file", default="legs.toml", metavar="FILE", help="default: legs.toml")
    parser.add_argument("--leg-set", "--set", action="append", default=[], metavar="KEY=VALUE", help="override a key")
    parser.add_argument("--leg-smoke", "--smoke", action="store_true", help="retail, one trial, three tasks")
    parser.add_argument("--leg-scripted", "--scripted", action="store_true", help="scripted tokens in place of weights")
    return parser


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="abgate", description="The tools around `pytest --leg NAME`.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, job: str, *, leg: bool = False) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=job, description=job, parents=[_leg_options()] if leg else [])

    add("init", "write the starter legs.toml here")
    add("legs", "list the legs, or print one leg's launch commands", leg=True).add_argument("name", nargs="?")
    add("doctor", "run every check that needs no GPU time", leg=True).add_argument("name")
    add("up", "hold a leg's arms in the foreground, for pytest runs to attach to", leg=True).add_argument("name")
    return top


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        code: int = importlib.import_module(f"pytest_abgate.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except AbgateError as error:
        print(f"abgate: {one_line(str(error))}", file=sys.stderr)
        return USAGE_ERROR if isinstance(error, InputError) else 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return code
