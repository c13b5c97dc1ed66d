"""One leg of a sweep: its folder, its command, and the note of how that ended."""

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.records import Job, now
from pytest_abgate.report.standings import Standing, standing
from pytest_abgate.run.setup import Setup
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.store.writer import LATEST, new_folder, point_latest


@dataclass(frozen=True)
class Cell:
    """It is sent to a Slurm job, so it holds only plain values."""

    leg: str
    runner: str | None
    folder: RunFolder
    argv: tuple[str, ...]

    def note(self, code: int | None = None, problem: str | None = None) -> None:
        earlier = self.folder.job()
        job = Job(
            leg=self.leg, runner=self.runner, queued=earlier.queued if earlier else now(), exit=code, problem=problem
        )
        # On a full disk, the leg fails with its own words, and its siblings go on.
        with contextlib.suppress(OSError):
            self.folder.logs.mkdir(exist_ok=True)
            self.folder.job_path.write_text(job.model_dump_json(indent=1))

    def standing(self) -> Standing:
        try:
            return standing(self.folder, self.folder.manifest())
        except InputError:
            return standing(self.folder, None)


def plan_cell(setup: Setup, root: Path, pytest_args: Sequence[str], *, resume: bool) -> Cell:
    """`latest` moves now, or a resume would take an earlier night for a cell that never started."""
    home, choice = root / setup.leg.name, setup.choice
    path = (home / LATEST).resolve() if resume and (home / LATEST).exists() else new_folder(home).resolve()
    point_latest(home, path)
    folder = RunFolder(path)
    options = [f"--leg={choice.name}", f"--legs-file={choice.file}", f"--leg-dir={path}"]
    options += [f"--leg-set={setting}" for setting in choice.overrides]
    flags = {
        "--leg-smoke": choice.smoke,
        "--leg-scripted": choice.scripted,
        "--leg-resume": folder.manifest_path.exists(),
    }
    argv = (sys.executable, "-m", "pytest", *options, *(flag for flag, wanted in flags.items() if wanted), *pytest_args)
    return Cell(setup.leg.name, setup.leg.runner, folder, argv)
