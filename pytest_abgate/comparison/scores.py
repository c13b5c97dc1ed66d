"""The nightly script's score files. They hold only each domain's means, so no paired test is possible."""

from typing import Any

from pytest_abgate.legs import values as v
from pytest_abgate.records import Record


class DomainScores(Record):
    pass1: v.Share
    passk: v.Share
    n_tasks: v.Count | None = None
    n_sims: v.Count | None = None


class ScoreFile(Record):
    name: str
    scores: dict[str, DomainScores]
    timed_out: tuple[str, ...] = ()


def read_scores(document: Any) -> ScoreFile | None:
    if isinstance(document, dict) and "name" in document and isinstance(document.get("scores"), dict):
        return ScoreFile.model_validate(document)
    return None
