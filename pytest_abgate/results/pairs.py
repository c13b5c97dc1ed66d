"""A run's records as pairs, each with its outcome."""

from pytest_abgate.diagnose.pairs import Pair
from pytest_abgate.records import ROLES, Manifest, PairKey
from pytest_abgate.results.records import RunRecords
from pytest_abgate.scoring import scoring_for


class Results:
    """The records of a run, read with the scoring that its manifest calls for."""

    def __init__(self, records: RunRecords) -> None:
        self.records = records
        self.scoring = scoring_for(records.manifest)
        self._judged: dict[PairKey, Pair] = {}

    @property
    def manifest(self) -> Manifest:
        return self.records.manifest

    def pair(self, key: PairKey) -> Pair:
        """Return one pair. It is judged once all its episodes are scored, and that result is kept."""
        if key not in self._judged:
            baseline, candidate = (self.records.episodes.get((role, key)) for role in ROLES)
            if candidate is None or not all(self.records.scored(role, key) for role in self.manifest.roles):
                return Pair(key, baseline, candidate)
            self._judged[key] = self.scoring.judge(baseline, candidate, self.records.turns)
        return self._judged[key]

    def pairs(self) -> list[Pair]:
        """All pairs, in the leg's order."""
        return [self.pair(key) for key in self.manifest.pairs]
