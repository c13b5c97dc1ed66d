"""One leg of a sweep: its folder, its command, and the note of how that ended."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.files import write_atomically
from pytest_abgate.records import Job, now
from pytest_abgate.resolve.changes import changed_leg
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.store.writer import LATEST, new_folder, point_latest
from pytest_abgate.sweep.status import RunStatus, status_of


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

    def is_finished(self, resolved: ResolvedLeg) -> bool:
        """Whether the run has a verdict under the leg's present floors. If they have changed, a resume judges again."""
        return self.status_of().finished and self.folder.manifest().rules.floors == resolved.leg.floors

    def status_of(self) -> RunStatus:
        try:
            return status_of(self.folder, self.folder.manifest())
        except InputError:
            return status_of(self.folder, None)


def _resumable(latest: RunFolder, resolved: ResolvedLeg, say: Callable[[str], None]) -> bool:
    """Whether a sweep should resume the leg's latest run, rather than start afresh.

    A run with nothing scored is not worth keeping, and its leg has probably been mended since.
    """
    if not latest.manifest_path.exists():
        return latest.path.is_dir()
    try:
        if not any(each.reward is not None for each in latest.episodes().values()):
            return False
        changes = changed_leg(latest.manifest(), resolved)
    except InputError:
        return True  # Its own pytest says what is damaged.
    if changes:
        say(f"{resolved.leg.name}: starting afresh, since {'; '.join(changes)}")
    return not changes


def has_a_run_to_resume(resolved: ResolvedLeg, root: Path) -> bool:
    """Whether the leg's latest run has started, and a sweep would resume it."""
    latest = RunFolder((root / resolved.leg.name / LATEST).resolve())
    return latest.manifest_path.exists() and _resumable(latest, resolved, lambda line: None)


def plan_cell(
    resolved: ResolvedLeg, root: Path, pytest_args: Sequence[str], say: Callable[[str], None], *, resume: bool
) -> Cell:
    """Choose a leg's folder and build its command.

    `latest` is moved now, or a resume would take an earlier night for a cell that never started.
    """
    home = root / resolved.leg.name
    folder = RunFolder((home / LATEST).resolve())
    if not (resume and _resumable(folder, resolved, say)):
        folder = RunFolder(new_folder(home).resolve())
    point_latest(home, folder.path)
    return cell_in(folder, resolved, pytest_args)


def cell_in(folder: RunFolder, resolved: ResolvedLeg, pytest_args: Sequence[str]) -> Cell:
    request = resolved.request
    options = [f"--leg={request.name}", f"--legs-file={request.file}", f"--leg-dir={folder.path}"]
    options += [f"--leg-set={setting}" for setting in request.overrides]
    flags = {
        "--leg-smoke": request.smoke,
        "--leg-scripted": request.scripted,
        "--leg-resume": folder.manifest_path.exists(),
    }
    argv = (sys.executable, "-m", "pytest", *options, *(flag for flag, wanted in flags.items() if wanted), *pytest_args)
    return Cell(resolved.leg.name, resolved.leg.runner, folder, argv)
