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
        """Return one pair. It is judged once it is complete, and again only when its cross-check comes in."""
        check, judged = self.records.check(key), self._judged.get(key)
        if judged is None or judged.check is not check:
            baseline, candidate = (self.records.episodes.get((role, key)) for role in ROLES)
            pair = Pair(key, baseline, candidate, check=check)
            if not self.records.is_complete(key):
                return pair
            judged = self._judged[key] = self.scoring.judge_pair(pair, self.records.turns)
        return judged

    def pairs(self) -> list[Pair]:
        """All pairs, in the leg's order."""
        return [self.pair(key) for key in self.manifest.pairs]
