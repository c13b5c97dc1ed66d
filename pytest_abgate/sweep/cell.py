"""One leg of a sweep: its folder, its command, and the note of how that ended."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_abgate.errors import InputError
from pytest_abgate.records import Job, now
from pytest_abgate.report.standings import Standing, standing
from pytest_abgate.run.manifest import changed_leg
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

    def is_finished(self, setup: Setup) -> bool:
        """Under today's floors. With others, a resume judges it again."""
        return self.standing().finished and self.folder.manifest().rules.floors == setup.leg.floors

    def standing(self) -> Standing:
        try:
            return standing(self.folder, self.folder.manifest())
        except InputError:
            return standing(self.folder, None)


def _resumable(latest: RunFolder, setup: Setup, say: Callable[[str], None]) -> bool:
    """A run with nothing scored is not worth keeping, and its leg has probably been mended since."""
    if not latest.manifest_path.exists():
        return latest.path.is_dir()
    try:
        if not any(each.reward is not None for each in latest.episodes().values()):
            return False
        changes = changed_leg(latest.manifest(), setup)
    except InputError:
        return True  # Its own pytest says what is damaged.
    if changes:
        say(f"{setup.leg.name}: starting afresh, since {'; '.join(changes)}")
    return not changes


def plan_cell(
    setup: Setup, root: Path, pytest_args: Sequence[str], say: Callable[[str], None], *, resume: bool
) -> Cell:
    """`latest` moves now, or a resume would take an earlier night for a cell that never started."""
    home, choice = root / setup.leg.name, setup.choice
    folder = RunFolder((home / LATEST).resolve())
    if not (resume and _resumable(folder, setup, say)):
        folder = RunFolder(new_folder(home).resolve())
    point_latest(home, folder.path)
    path = folder.path
    options = [f"--leg={choice.name}", f"--legs-file={choice.file}", f"--leg-dir={path}"]
    options += [f"--leg-set={setting}" for setting in choice.overrides]
    flags = {
        "--leg-smoke": choice.smoke,
        "--leg-scripted": choice.scripted,
        "--leg-resume": folder.manifest_path.exists(),
    }
    argv = (sys.executable, "-m", "pytest", *options, *(flag for flag, wanted in flags.items() if wanted), *pytest_args)
    return Cell(setup.leg.name, setup.leg.runner, folder, argv)
