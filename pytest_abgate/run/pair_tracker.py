"""Knows when a pair is complete, and when so many are lost that the run may stop."""

from pytest_abgate.records import Ending, Episode, PairKey, Role
from pytest_abgate.results.records import RunRecords
from pytest_abgate.stats.early import EarlyStop


class PairTracker:
    """Tracks which episodes are final, and gives each finished task to the test for an early stop."""

    def __init__(self, records: RunRecords) -> None:
        self._records = records
        rules = records.manifest.rules
        self._final: set[tuple[Role, PairKey]] = {
            (role, key)
            for role in records.manifest.roles
            for key in records.manifest.pairs
            if records.is_settled(role, key)
        }
        self._early_stop = EarlyStop(rules.tolerance)
        # Tasks are counted in the leg's order and not as they finish, so that timing cannot change the result.
        self._uncounted = list(records.trials().values())[::-1] if rules.stop_early and records.manifest.judged else []
        """The pairs of each task that is still to be counted, with the next task last."""
        self._counted = 0
        self.clear = False
        """Whether the verdict is a regression, whatever the remaining tasks give."""
        self._count_finished_tasks()

    def _complete(self, key: PairKey) -> bool:
        return all((role, key) in self._final for role in self._records.manifest.players)

    def finished_before(self) -> list[PairKey]:
        """Return the pairs that are already complete, as some are when a run is resumed."""
        return [key for key in self._records.manifest.pairs if self._complete(key)]

    def add(self, episode: Episode) -> bool:
        """Take an episode's last attempt, and return whether it completes its pair."""
        self._final.add((episode.arm, episode.key))
        self._count_finished_tasks()
        return self._complete(episode.key)

    def _count_finished_tasks(self) -> None:
        while self._uncounted and not self.clear and all(map(self._complete, self._uncounted[-1])):
            if rewards := self._records.rewards(self._uncounted.pop()):
                self._counted += 1
                if self._early_stop.add(rewards):
                    self.clear = True
                    self._records.ending = Ending(
                        reason="the run stopped early, its verdict being clear", stopped_after=self._counted
                    )
