"""`abgate sweep NAME...` runs many legs, on this host or on Slurm, and shows their results as one table."""

import argparse
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.collect import show
from pytest_abgate.cli.output import say
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.request import WAIT_FOR_EVER
from pytest_abgate.sweep import sharing
from pytest_abgate.sweep.cell import Cell, cell_in, has_a_run_to_resume, plan_cell
from pytest_abgate.sweep.here import run_here

_MOST_AT_ONCE = 8
Cells = dict[ResolvedLeg, Cell]


def run(arguments: argparse.Namespace) -> int:
    resolved_legs = leg.load_all(arguments, arguments.names)
    if arguments.slurm:
        from pytest_abgate.sweep import slurm

        slurm.require_slurm()
    first, later = _plan(resolved_legs, arguments)
    try:
        _run_unfinished(first, arguments)
        later = _with_own_baselines_where_needed(later, resolved_legs, arguments.pytest_args)
        _run_unfinished(later, arguments)
    except KeyboardInterrupt:
        say("interrupted; run it again with --resume")
        raise
    say("")
    return show([cell.status_of() for cell in (first | later).values()], arguments)


def _plan(legs: Sequence[ResolvedLeg], arguments: argparse.Namespace) -> tuple[Cells, Cells]:
    """Plan the cells that play their own baseline, and then those that take it from one of them."""
    first: Cells = {}
    later: Cells = {}
    played_in: dict[str | None, Path] = {}
    root, more = Path(arguments.dir).expanduser(), arguments.pytest_args
    for resolved in legs:
        baseline, wave = sharing.baseline_of(resolved), first
        # A cell that had to play its own baseline goes on with it.
        if baseline and baseline in played_in and not (arguments.resume and has_a_run_to_resume(resolved, root)):
            resolved, wave = sharing.taking_baseline_from(resolved, played_in[baseline]), later
        cell = wave[resolved] = plan_cell(_waiting_for_locks(resolved), root, more, say, resume=arguments.resume)
        played_in.setdefault(baseline, cell.folder.path)
        if not cell.is_finished(resolved):
            cell.note()
    return first, later


def _with_own_baselines_where_needed(cells: Cells, legs: Sequence[ResolvedLeg], pytest_args: Sequence[str]) -> Cells:
    """Plan each cell again whose shared baseline did not finish, unless it has already started."""
    as_written = {resolved.leg.name: resolved for resolved in legs}
    planned = dict(cells)
    for resolved, cell in cells.items():
        if not sharing.has_its_baseline(resolved) and not cell.folder.manifest_path.exists():
            say(f"{cell.leg}: playing its own baseline, since the shared one did not finish")
            alone = _waiting_for_locks(as_written[cell.leg])
            del planned[resolved]
            planned[alone] = cell_in(cell.folder, alone, pytest_args)
    return planned


def _run_unfinished(cells: Cells, arguments: argparse.Namespace) -> None:
    due = {resolved: cell for resolved, cell in cells.items() if not cell.is_finished(resolved)}
    for resolved, cell in cells.items():
        state = f"writing to {cell.folder.path}" if resolved in due else "finished before"
        say(f"{cell.leg}: {state}")
    _run(due, arguments)


def _run(cells: Cells, arguments: argparse.Namespace) -> None:
    if arguments.slurm:
        from pytest_abgate.sweep import slurm

        requests = [(cell, slurm.request(resolved)) for resolved, cell in cells.items()]
        leg.run_until_signal(slurm.run_on_slurm(requests, say, _say_ended))
    else:
        at_once = arguments.jobs or min(_MOST_AT_ONCE, max(2, len(os.sched_getaffinity(0))))
        leg.run_until_signal(run_here(list(cells.values()), at_once, _say_ended))


def _waiting_for_locks(resolved: ResolvedLeg) -> ResolvedLeg:
    """Let the leg wait for its locks without a limit, unless it sets `lock_timeout` itself."""
    if "lock_timeout" not in resolved.leg.model_fields_set:
        resolved.request = dataclasses.replace(resolved.request, overrides=(*resolved.request.overrides, WAIT_FOR_EVER))
    return resolved


def _say_ended(cell: Cell) -> None:
    run = cell.status_of()
    say(f"{cell.leg}: {run.status}" + (f": {run.failure.line}" if run.failure else ""))
