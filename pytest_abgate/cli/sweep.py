"""The subcommands for many legs: `sweep` runs them, and `collect` shows their runs as one table."""

import argparse
import contextlib
import dataclasses
import fnmatch
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import save, save_json, say
from pytest_abgate.errors import InputError, require_extra
from pytest_abgate.legs.file import read_legs
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import WAIT_FOR_EVER, LegRequest
from pytest_abgate.report.markdown import publish_on_github
from pytest_abgate.store.folder import find_runs
from pytest_abgate.sweep import collection, overview
from pytest_abgate.sweep.cell import (
    Cell,
    baseline_of,
    cell_in,
    has_a_run_to_resume,
    has_its_baseline,
    plan_cell,
    run_here,
    taking_baseline_from,
)
from pytest_abgate.sweep.status import RECORDED, RunStatus, as_csv, failure, statuses_of

_MOST_AT_ONCE = 8
Cells = dict[LegPlan, Cell]


def run_sweep(arguments: argparse.Namespace) -> int:
    plans = leg.load_all(arguments, arguments.names)
    if arguments.slurm:
        require_extra("slurm", "submitit", "--slurm")
        from pytest_abgate.sweep import slurm

        slurm.require_slurm()
    first, later = _cells(plans, arguments)
    try:
        _run_unfinished(first, arguments)
        later = _with_own_baselines_where_needed(later, plans, arguments.pytest_args)
        _run_unfinished(later, arguments)
    except KeyboardInterrupt:
        say("interrupted; run it again with --resume")
        raise
    say("")
    return _show([cell.status_of() for cell in (first | later).values()], arguments)


def _cells(legs: Sequence[LegPlan], arguments: argparse.Namespace) -> tuple[Cells, Cells]:
    """Plan the cells that play their own baseline, and then those that take it from one of them."""
    first: Cells = {}
    later: Cells = {}
    played_in: dict[str | None, Path] = {}
    root, more = Path(arguments.dir).expanduser(), arguments.pytest_args
    for plan in legs:
        baseline, wave = baseline_of(plan), first
        # A cell that had to play its own baseline goes on with it.
        if baseline and baseline in played_in and not (arguments.resume and has_a_run_to_resume(plan, root)):
            plan, wave = taking_baseline_from(plan, played_in[baseline]), later
        cell = wave[plan] = plan_cell(_waiting_for_locks(plan), root, more, say, resume=arguments.resume)
        played_in.setdefault(baseline, cell.folder.path)
        if not cell.is_finished(plan):
            cell.note()
    return first, later


def _with_own_baselines_where_needed(cells: Cells, legs: Sequence[LegPlan], pytest_args: Sequence[str]) -> Cells:
    """Plan each cell again whose shared baseline did not finish, unless it has already started."""
    as_written = {plan.leg.name: plan for plan in legs}
    planned = dict(cells)
    for plan, cell in cells.items():
        if not has_its_baseline(plan) and not cell.folder.manifest_path.exists():
            say(f"{cell.leg}: playing its own baseline, since the shared one did not finish")
            alone = _waiting_for_locks(as_written[cell.leg])
            del planned[plan]
            planned[alone] = cell_in(cell.folder, alone, pytest_args)
    return planned


def _run_unfinished(cells: Cells, arguments: argparse.Namespace) -> None:
    due = {plan: cell for plan, cell in cells.items() if not cell.is_finished(plan)}
    for plan, cell in cells.items():
        state = f"writing to {cell.folder.path}" if plan in due else "finished before"
        say(f"{cell.leg}: {state}")
    _run(due, arguments)


def _run(cells: Cells, arguments: argparse.Namespace) -> None:
    if arguments.slurm:
        from pytest_abgate.sweep import slurm

        requests = [(cell, slurm.request(plan)) for plan, cell in cells.items()]
        leg.run_until_signal(slurm.run_on_slurm(requests, say, _say_ended))
    else:
        at_once = arguments.jobs or min(_MOST_AT_ONCE, max(2, len(os.sched_getaffinity(0))))
        leg.run_until_signal(run_here(list(cells.values()), at_once, _say_ended))


def _waiting_for_locks(plan: LegPlan) -> LegPlan:
    """Let the leg wait for its locks without a limit, unless it sets `lock_timeout` itself."""
    if "lock_timeout" not in plan.leg.model_fields_set:
        request = dataclasses.replace(plan.request, overrides=(*plan.request.overrides, WAIT_FOR_EVER))
        return dataclasses.replace(plan, request=request)
    return plan


def _say_ended(cell: Cell) -> None:
    run = cell.status_of()
    say(f"{cell.leg}: {run.status}" + (f": {run.failure.line}" if run.failure else ""))


def run_collect(arguments: argparse.Namespace) -> int:
    roots, expected = [Path(each).expanduser() for each in arguments.folders], _expected(arguments.expect)
    for root in roots:
        if not expected and not root.is_dir():
            raise InputError(f"{root}: no such folder.")
    folders = {folder.path.resolve(): folder for root in roots for folder in find_runs(root)}
    runs = list(statuses_of(list(folders.values())))
    lost = failure("unknown", "it left no folder: its job was refused, cancelled or lost. See that job's own log")
    file = Path(arguments.legs_file).expanduser()
    meant = {name: runner for word, runner in expected.items() for name in _legs_meant(word, runs, file)}
    absent_runs = [
        RunStatus(leg=name, runner=runner, status="never reported", failure=lost)
        for name, runner in meant.items()
        if not any(run.leg == name and not _is_a_later_check(run) for run in runs)
    ]
    code = _show([*runs, *absent_runs], arguments) if runs or absent_runs else 0
    if not runs:
        raise InputError(f"there is nothing to collect: no whole run is in {', '.join(map(str, roots))}.")
    return code


def _is_a_later_check(run: RunStatus) -> bool:
    """Whether a run only put a night's recording through a leg that plays nights. It cannot stand for such a night."""
    if RECORDED not in run.marks or run.manifest is None:
        return False
    request = LegRequest.of_rerun(run.manifest.rerun)
    return request.recording is not None or any("recording=" in each for each in request.overrides)


def _expected(values: Iterable[str]) -> dict[str, str | None]:
    """Return the legs that `--expect` names, each with its runner where that is given."""
    found: dict[str, str | None] = {}
    for value in values:
        try:
            if value.lstrip().startswith("{"):
                found |= {str(each["name"]): each.get("runner") for each in json.loads(value)["include"]}
            else:
                found |= dict.fromkeys(name.strip() for name in value.split(",") if name.strip())
        except (ValueError, LookupError, TypeError):
            raise InputError("--expect takes names, or the output of `abgate legs --github-matrix`.") from None
    return found


def _legs_meant(word: str, runs: Sequence[RunStatus], file: Path) -> list[str]:
    """The legs that a name, a matrix or a pattern stands for: in the legs file, or else as far as the runs tell."""
    with contextlib.suppress(InputError):
        return read_legs(file, str(file)).named([word])
    cells = [name for run in runs if run.cell and run.cell.matrix == word for name in run.cell.cells]
    known = [name for run in runs for name in (run.cell.cells if run.cell else [run.leg])]
    return list(dict.fromkeys(cells or fnmatch.filter(known, word) or [word]))


def _show(runs: Iterable[RunStatus], arguments: argparse.Namespace) -> int:
    """Print the table of these runs, save it in the forms that were asked for, and return the exit code."""
    whole = collection.collect(runs)
    save_json(arguments.json, whole)
    save(arguments.markdown, lambda: overview.as_markdown(whole))
    save(arguments.html, lambda: overview.as_html(whole, Path(arguments.html).expanduser()))
    save(arguments.csv, lambda: as_csv(whole.rows))
    for command in publish_on_github(overview.as_markdown(whole), overview.annotations(whole)):
        print(command)
    for line in overview.as_lines(whole):
        say(line)
    return int(any(not run.finished or (arguments.gate and run.status != "ok") for run in whole.legs))
