"""Tells the pairs' items their results, in the order in which those come in."""

from collections.abc import Iterator, Sequence

from pytest_abgate.plugin.nodes import PairItem
from pytest_abgate.plugin.run_access import LocalRunAccess
from pytest_abgate.report.outcomes import Status, of_pair
from pytest_abgate.results.coverage import allowance
from pytest_abgate.run.background import BackgroundRun


class PairQueue:
    """Yields each pair's item once its outcome is known, ready to be run."""

    def __init__(self, items: Sequence[PairItem], run: BackgroundRun, access: LocalRunAccess) -> None:
        self.waiting = {item.key: item for item in items}
        self._run = run
        self._access = access

    def __iter__(self) -> Iterator[PairItem]:
        results = self._run.results
        unscored: list[PairItem] = []
        allowed = allowance(results.records)
        for key in self._run.pairs():
            outcome = results.pair(key).outcome
            # A lost pair waits for the end of the run, when the cross-check has found its exact cause.
            if outcome == "lost" and results.records.awaits_cross_check(key):
                continue
            if outcome != "unscored":
                yield self._tell_outcome(self.waiting[key])
                continue
            # Unscored pairs are skipped while they are few, and are all errors once there are too many, so they wait.
            unscored.append(self.waiting[key])
            while len(unscored) > allowed:
                allowed = 0
                yield self._tell_outcome(unscored.pop(0), "error")
        coverage = self._access.summary().coverage
        status: Status = "skipped" if coverage and coverage.allowed else "error"
        for item in list(self.waiting.values()):
            yield self._tell_outcome(item, status)

    def scored(self) -> Iterator[PairItem]:
        """Yield the items of the pairs that an interrupted run has scored, but not reported yet."""
        for item in list(self.waiting.values()):
            if self._run.results.pair(item.key).outcome != "unscored":
                yield self._tell_outcome(item)

    def _tell_outcome(self, item: PairItem, if_unscored: Status = "error") -> PairItem:
        del self.waiting[item.key]
        item.tell(of_pair(item.key, self._run.results, if_unscored))
        return item
