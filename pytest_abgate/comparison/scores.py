"""The nightly script's score files. They hold only each domain's means, so no paired test is possible."""

from typing import Any

from pytest_abgate.legs import values as v
from pytest_abgate.records import Record


class DomainScores(Record):
    """One domain's pass^1 and pass^k, with its numbers of tasks and episodes where the file gives them."""

    pass1: v.Share
    passk: v.Share
    n_tasks: v.Count | None = None
    n_sims: v.Count | None = None


class ScoreFile(Record):
    """One arm's score file: its scores by domain, and the domains that timed out."""

    name: str
    scores: dict[str, DomainScores]
    timed_out: tuple[str, ...] = ()


def read_scores(document: Any) -> ScoreFile | None:
    """Read a JSON document as a score file, or return None if it is something else."""
    if isinstance(document, dict) and "name" in document and isinstance(document.get("scores"), dict):
        return ScoreFile.model_validate(document)
    return None
