"""The causes that a verdict lists. Each is given once, with a pair that shows it."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from pytest_abgate.records import Manifest, PairKey


class CauseLine(NamedTuple):
    """One defect, fault or reason for a loss."""

    name: str
    sentence: str
    pair: PairKey


class CauseFields(TypedDict):
    """The fields of a `VerdictSummary` that hold its causes."""

    causes: tuple[str, ...]
    cause_names: tuple[str, ...]
    cause_reruns: tuple[str, ...]


def cause_fields(lines: Sequence[CauseLine], manifest: Manifest) -> CauseFields:
    return CauseFields(
        causes=tuple(line.sentence for line in lines),
        cause_names=tuple(line.name for line in lines),
        cause_reruns=tuple(manifest.rerun_command(line.pair) for line in lines),
    )
