"""Knows when a pair is complete, and when so many are lost that the run may stop."""

from pytest_abgate.records import Ending, Episode, PairKey, Role
from pytest_abgate.results.records import RunRecords
from pytest_abgate.stats.early import EarlyStop


class PairTracker:
    def __init__(self, records: RunRecords) -> None:
        self._records = records
        rules = records.manifest.rules
        self._final: set[tuple[Role, PairKey]] = {
            (role, key)
            for role in records.manifest.roles
            for key in records.manifest.pairs
            if records.scored(role, key)
        }
        self._test = EarlyStop(rules.tolerance)
        # Tasks are counted in the leg's order and not as they finish, so that timing cannot change the result.
        self._uncounted = list(records.trials().values())[::-1] if rules.stop_early and records.manifest.judged else []
        self._counted = 0
        self.clear = False
        """The verdict is a regression, whatever the remaining tasks give."""
        self._count()

    def _complete(self, key: PairKey) -> bool:
        return all((role, key) in self._final for role in self._records.manifest.roles)

    def finished_before(self) -> list[PairKey]:
        return [key for key in self._records.manifest.pairs if self._complete(key)]

    def add(self, episode: Episode) -> bool:
        """Whether this episode completes its pair."""
        self._final.add((episode.arm, episode.key))
        self._count()
        return self._complete(episode.key)

    def _count(self) -> None:
        while self._uncounted and not self.clear and all(map(self._complete, self._uncounted[-1])):
            if rewards := self._records.rewards(self._uncounted.pop()):
                self._counted += 1
                if self._test.add(rewards):
                    self.clear = True
                    self._records.ending = Ending(
                        reason="the run stopped early, its verdict being clear", stopped_after=self._counted
                    )
