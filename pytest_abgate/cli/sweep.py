"""`abgate sweep NAME...`"""

import argparse
import dataclasses
import os
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.collect import show
from pytest_abgate.cli.output import say
from pytest_abgate.run.setup import WAIT_FOR_EVER, Setup
from pytest_abgate.sweep.cell import Cell, plan_cell
from pytest_abgate.sweep.here import run_here

_MOST_AT_ONCE = 8


def run(arguments: argparse.Namespace) -> int:
    setups = leg.load_all(arguments, arguments.names)
    if arguments.slurm:
        from pytest_abgate.sweep import slurm

        slurm.require_slurm()
    root = Path(arguments.dir).expanduser()
    cells = {
        setup: plan_cell(_queuing(setup), root, arguments.pytest_args, say, resume=arguments.resume) for setup in setups
    }
    due = {setup: cell for setup, cell in cells.items() if not cell.is_finished(setup)}
    for setup, cell in cells.items():
        say(f"{cell.leg}: {f'writing to {cell.folder.path}' if setup in due else 'finished before'}")
    for cell in due.values():
        cell.note()
    try:
        if arguments.slurm:
            work = slurm.run_on_slurm([(cell, slurm.request(setup)) for setup, cell in due.items()], say, _ended)
        else:
            at_once = arguments.jobs or min(_MOST_AT_ONCE, max(2, len(os.sched_getaffinity(0))))
            work = run_here(list(due.values()), at_once, _ended)
        leg.run_until_signal(work)
    except KeyboardInterrupt:
        say("interrupted; run it again with --resume")
        raise
    say("")
    return show([cell.standing() for cell in cells.values()], arguments)


def _queuing(setup: Setup) -> Setup:
    if "lock_timeout" not in setup.leg.model_fields_set:
        setup.choice = dataclasses.replace(setup.choice, overrides=(*setup.choice.overrides, WAIT_FOR_EVER))
    return setup


def _ended(cell: Cell) -> None:
    run = cell.standing()
    say(f"{cell.leg}: {run.status}" + (f": {run.failure.line}" if run.failure else ""))
