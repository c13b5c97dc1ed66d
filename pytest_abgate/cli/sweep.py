"""`abgate sweep NAME...`"""

import argparse
import dataclasses
import os
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.collect import show
from pytest_abgate.cli.output import say
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.request import WAIT_FOR_EVER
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
        resolved: plan_cell(_queuing(resolved), root, arguments.pytest_args, say, resume=arguments.resume)
        for resolved in setups
    }
    due = {resolved: cell for resolved, cell in cells.items() if not cell.is_finished(resolved)}
    for resolved, cell in cells.items():
        say(f"{cell.leg}: {f'writing to {cell.folder.path}' if resolved in due else 'finished before'}")
    for cell in due.values():
        cell.note()
    try:
        if arguments.slurm:
            work = slurm.run_on_slurm([(cell, slurm.request(resolved)) for resolved, cell in due.items()], say, _ended)
        else:
            at_once = arguments.jobs or min(_MOST_AT_ONCE, max(2, len(os.sched_getaffinity(0))))
            work = run_here(list(due.values()), at_once, _ended)
        leg.run_until_signal(work)
    except KeyboardInterrupt:
        say("interrupted; run it again with --resume")
        raise
    say("")
    return show([cell.status_of() for cell in cells.values()], arguments)


def _queuing(resolved: ResolvedLeg) -> ResolvedLeg:
    if "lock_timeout" not in resolved.leg.model_fields_set:
        resolved.request = dataclasses.replace(resolved.request, overrides=(*resolved.request.overrides, WAIT_FOR_EVER))
    return resolved


def _ended(cell: Cell) -> None:
    run = cell.status_of()
    say(f"{cell.leg}: {run.status}" + (f": {run.failure.line}" if run.failure else ""))
