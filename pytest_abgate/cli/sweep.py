"""`abgate sweep NAME...` runs many legs, on this host or on Slurm, and shows their results as one table."""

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
    resolved_legs = leg.load_all(arguments, arguments.names)
    if arguments.slurm:
        from pytest_abgate.sweep import slurm

        slurm.require_slurm()
    root = Path(arguments.dir).expanduser()
    cells = {
        resolved: plan_cell(_waiting_for_locks(resolved), root, arguments.pytest_args, say, resume=arguments.resume)
        for resolved in resolved_legs
    }
    due = {resolved: cell for resolved, cell in cells.items() if not cell.is_finished(resolved)}
    for resolved, cell in cells.items():
        state = f"writing to {cell.folder.path}" if resolved in due else "finished before"
        say(f"{cell.leg}: {state}")
    for cell in due.values():
        cell.note()
    try:
        if arguments.slurm:
            requests = [(cell, slurm.request(resolved)) for resolved, cell in due.items()]
            work = slurm.run_on_slurm(requests, say, _say_ended)
        else:
            at_once = arguments.jobs or min(_MOST_AT_ONCE, max(2, len(os.sched_getaffinity(0))))
            work = run_here(list(due.values()), at_once, _say_ended)
        leg.run_until_signal(work)
    except KeyboardInterrupt:
        say("interrupted; run it again with --resume")
        raise
    say("")
    return show([cell.status_of() for cell in cells.values()], arguments)


def _waiting_for_locks(resolved: ResolvedLeg) -> ResolvedLeg:
    """Let the leg wait for its locks without a limit, unless it sets `lock_timeout` itself."""
    if "lock_timeout" not in resolved.leg.model_fields_set:
        resolved.request = dataclasses.replace(resolved.request, overrides=(*resolved.request.overrides, WAIT_FOR_EVER))
    return resolved


def _say_ended(cell: Cell) -> None:
    run = cell.status_of()
    say(f"{cell.leg}: {run.status}" + (f": {run.failure.line}" if run.failure else ""))
