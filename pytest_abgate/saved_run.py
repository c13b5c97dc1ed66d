"""Reads a run's folder for a user's own script."""

import os
from dataclasses import dataclass
from pathlib import Path

from pytest_abgate.records import Episode, Transcript
from pytest_abgate.report.summarize import summarize
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.run_records import RunRecords
from pytest_abgate.verdict.summary import Summary


@dataclass(frozen=True)
class SavedRun:
    """A run's summary and episodes."""

    path: Path
    summary: Summary
    """The keys of summary.json, as attributes."""
    episodes: tuple[Episode, ...]
    """The last attempt of each episode, in the leg's order, with the baseline first in each pair."""

    def transcript(self, episode: Episode) -> Transcript:
        """Read the turns of one episode. If its file is missing or damaged, there are none, and `damaged` is true."""
        return RunFolder(self.path).transcript(episode)


def read_run(path: str | os.PathLike[str]) -> SavedRun:
    """Open a run's folder, finished or not. Raises `InputError` if it holds no run, or a damaged one."""
    folder = Path(path).expanduser()
    records = RunRecords.load(RunFolder(folder))
    found = (records.episodes.get((role, key)) for key in records.manifest.pairs for role in records.manifest.roles)
    return SavedRun(folder, summarize(Results(records)), tuple(filter(None, found)))
