"""The ways in which a run is judged, one file each. No other package asks which of them a run has."""

from pytest_abgate.records import Manifest
from pytest_abgate.scoring.cross_checked import CrossChecked
from pytest_abgate.scoring.exact import Exact
from pytest_abgate.scoring.floor import Floor
from pytest_abgate.scoring.paired import Paired
from pytest_abgate.scoring.protocol import Scoring
from pytest_abgate.scoring.recorded import Recorded
from pytest_abgate.scoring.shadow import Shadow
from pytest_abgate.scoring.speed import Speed
from pytest_abgate.summary import Summary

_SCORINGS: tuple[type[Scoring], ...] = (Recorded, Shadow, CrossChecked, Speed, Exact, Floor, Paired)
"""The first that applies to a run judges it."""


def scoring_for(manifest: Manifest) -> Scoring:
    """The scoring of a run. It depends on the manifest alone, so a saved run opens without its suite."""
    return next(scoring for scoring in _SCORINGS if scoring.applies_to(manifest))(manifest)


def scoring_of(summary: Summary) -> type[Scoring]:
    """The scoring that made a summary, which knows how to show it."""
    return {scoring.name: scoring for scoring in _SCORINGS}[summary.scoring or Paired.name]
