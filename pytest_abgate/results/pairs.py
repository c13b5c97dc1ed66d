"""A run's records as pairs, each with its outcome."""

from pytest_abgate.records import ROLES, Manifest, PairKey
from pytest_abgate.results.records import RunRecords
from pytest_abgate.verdict.decision import scoring_of
from pytest_abgate.verdict.ledger import Ledger
from pytest_abgate.verdict.outcomes import PairJudge
from pytest_abgate.verdict.pairs import Pair


class Results:
    """The records of a run, with each pair judged once."""

    def __init__(self, records: RunRecords) -> None:
        self.records = records
        self._judge = PairJudge(records.manifest, records.turns)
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
                return self._judge.with_its_check(pair)
            judged = self._judged[key] = self._judge.judge(pair)
        return judged

    def pairs(self) -> list[Pair]:
        """All pairs, in the leg's order."""
        return [self.pair(key) for key in self.manifest.pairs]

    def ledger(self) -> Ledger | None:
        """The run's defects, or None if it has no exact evidence."""
        is_exact = self.manifest.rules.cross_check or scoring_of(self.manifest) == "exact"
        return Ledger(self.manifest, self.pairs()) if is_exact else None
