"""The cells of a sweep: each one's folder and command, the baselines that they share, and their run on this host."""

import asyncio
import contextlib
import ctypes
import dataclasses
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.files import write_atomically
from pytest_abgate.plan.changes import MAY_CHANGE, changed_leg
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.manifest import EarlierBaseline
from pytest_abgate.records import Job, now
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.store.writer import LATEST, new_folder, point_latest
from pytest_abgate.sweep.status import RunStatus, status_of
from pytest_abgate.verdict.run_records import RunRecords

_NOT_THE_BASELINE_S = {*MAY_CHANGE, "name", "baseline", "candidate", "tolerance", "known_faults", "cases", "stop_early"}


_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Cell:
    """One leg of a sweep, with the pytest command that runs it. It is sent to Slurm, so it holds only plain values."""

    leg: str
    runner: str | None
    folder: RunFolder
    argv: tuple[str, ...]

    def note(self, code: int | None = None, problem: str | None = None) -> None:
        """Record in the cell's folder that it is queued, or how it ended: its exit code, or why it could not start."""
        earlier = self.folder.job()
        job = Job(
            leg=self.leg, runner=self.runner, queued=earlier.queued if earlier else now(), exit=code, problem=problem
        )
        # On a full disk, the leg fails with its own words, and its siblings go on.
        with contextlib.suppress(OSError):
            self.folder.logs.mkdir(exist_ok=True)
            write_atomically(self.folder.job_path, job.model_dump_json(indent=1).encode())

    def is_finished(self, plan: LegPlan) -> bool:
        """Whether the run has a verdict under the leg's present floors. If they have changed, a resume judges again."""
        return self.status_of().finished and self.folder.manifest().rules.floors == plan.leg.floors

    def status_of(self) -> RunStatus:
        try:
            return status_of(self.folder, self.folder.manifest())
        except InputError:
            return status_of(self.folder, None)


def _resumable(latest: RunFolder, plan: LegPlan, say: Callable[[str], None]) -> bool:
    """Whether a sweep should resume the leg's latest run, rather than start afresh.

    A run with nothing scored is not worth keeping, and its leg has probably been mended since.
    """
    if not latest.manifest_path.exists():
        return latest.path.is_dir()
    try:
        if not any(each.reward is not None for each in latest.episodes().values()):
            return False
        changes = changed_leg(latest.manifest(), plan)
    except InputError:
        return True  # Its own pytest says what is damaged.
    if changes:
        say(f"{plan.leg.name}: starting afresh, since {'; '.join(changes)}")
    return not changes


def has_a_run_to_resume(plan: LegPlan, root: Path) -> bool:
    """Whether the leg's latest run has started, and a sweep would resume it."""
    latest = RunFolder((root / plan.leg.name / LATEST).resolve())
    return latest.manifest_path.exists() and _resumable(latest, plan, lambda line: None)


def plan_cell(
    plan: LegPlan, root: Path, pytest_args: Sequence[str], say: Callable[[str], None], *, resume: bool
) -> Cell:
    """Choose a leg's folder and build its command.

    `latest` is moved now, or a resume would take an earlier night for a cell that never started.
    """
    home = root / plan.leg.name
    folder = RunFolder((home / LATEST).resolve())
    if not (resume and _resumable(folder, plan, say)):
        folder = RunFolder(new_folder(home).resolve())
    point_latest(home, folder.path)
    return cell_in(folder, plan, pytest_args)


def cell_in(folder: RunFolder, plan: LegPlan, pytest_args: Sequence[str]) -> Cell:
    request = plan.request
    options = [f"--leg={request.name}", f"--legs-file={request.file}", f"--leg-dir={folder.path}"]
    options += [f"--leg-set={setting}" for setting in request.overrides]
    flags = {
        "--leg-smoke": request.smoke,
        "--leg-scripted": request.scripted,
        "--leg-resume": folder.manifest_path.exists(),
    }
    argv = (sys.executable, "-m", "pytest", *options, *(flag for flag, wanted in flags.items() if wanted), *pytest_args)
    return Cell(plan.leg.name, plan.leg.runner, folder, argv)


def baseline_of(plan: LegPlan) -> str | None:
    """Return a text that is the same for legs that can share their baseline, or None for a leg that shares none."""
    leg = plan.leg
    plays_both = plan.live_players == ("baseline", "candidate")
    if not leg.share_baseline or not plays_both or plan.suite.needs_quiet_arms:
        return None
    arm_plan = plan.arms["baseline"]
    keys = leg.model_dump(mode="json", exclude=_NOT_THE_BASELINE_S)
    return json.dumps([keys, arm_plan.kind.deciding_keys(arm_plan.arm), arm_plan.backend], sort_keys=True)


def taking_baseline_from(plan: LegPlan, run: Path) -> LegPlan:
    """The same leg, with a baseline that is recorded in this run's folder."""
    overrides = [*plan.request.overrides, "baseline.kind=recorded", f"baseline.run={json.dumps(str(run))}"]
    # A scripted baseline makes its whole leg scripted, and a recorded one would not.
    if plan.scripting.arms and not plan.scripting.everything:
        overrides.append("scripted=true")
    return LegPlan.load(dataclasses.replace(plan.request, overrides=tuple(overrides)))


def has_its_baseline(plan: LegPlan) -> bool:
    """Whether the run from which this leg takes its baseline has played enough of it for a verdict."""
    try:
        if (earlier := EarlierBaseline.of(plan)) is None:
            return True
        missing = RunRecords.load(earlier.folder).missing("baseline")
    except InputError:
        return False
    return len(missing) <= earlier.manifest.rules.max_unscored * len(earlier.manifest.pairs)


def _follow_parent() -> None:
    """Ask for SIGTERM when the parent dies, so that a killed sweep's legs still stop and write their reports."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


async def run_cell(cell: Cell) -> None:
    """Run the cell's pytest with its output in the job's log, and record how it ended."""
    # The sweep writes one summary for all.
    environment = {name: value for name, value in os.environ.items() if name != "GITHUB_STEP_SUMMARY"}
    try:
        with cell.folder.job_log.open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *cell.argv,
                env=environment | {"PYTHONUNBUFFERED": "1"},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_follow_parent,
            )
    except OSError as error:
        cell.note(problem=str(error))
        return
    try:
        await process.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        cell.note(await process.wait())


async def run_here(cells: Sequence[Cell], at_once: int, ended: Callable[[Cell], None]) -> None:
    """Run the cells, `at_once` at a time. That limit bounds the harnesses that sit in memory waiting for GPUs."""
    places = asyncio.Semaphore(at_once)

    async def run(cell: Cell) -> None:
        async with places:
            await run_cell(cell)
        ended(cell)

    async with asyncio.TaskGroup() as group:
        for cell in cells:
            group.create_task(run(cell))
