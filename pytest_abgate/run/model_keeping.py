"""Keeps the small files of an arm's model in the run's folder, so that its recording needs nothing else."""

from pathlib import Path

from pytest_abgate.arms.model_files import small_files
from pytest_abgate.store.writer import RunWriter


def keep_model_files(source: Path, writer: RunWriter) -> str | None:
    """Copy the files from the model's folder, and return the name of the copy. Return None if that failed."""
    try:
        files = small_files(source)
        return writer.add_model_files(files) if files else None
    except OSError:
        return None
