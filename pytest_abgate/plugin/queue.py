"""Tells the pairs' items their results, in the order in which those come in."""

from collections.abc import Iterator, Sequence

from pytest_abgate.plugin.nodes import PairItem
from pytest_abgate.plugin.run_access import LocalRunAccess
from pytest_abgate.report.outcomes import Status, of_pair
from pytest_abgate.results.coverage import allowance
from pytest_abgate.run.background import BackgroundRun


class PairQueue:
    def __init__(self, items: Sequence[PairItem], run: BackgroundRun, access: LocalRunAccess) -> None:
        self.waiting = {item.key: item for item in items}
        self._run = run
        self._access = access

    def __iter__(self) -> Iterator[PairItem]:
        results = self._run.results
        unscored: list[PairItem] = []
        allowed = allowance(results.records)
        for key in self._run.pairs():
            if results.pair(key).outcome != "unscored":
                yield self._told(self.waiting[key])
                continue
            # Whether it is skipped or an error depends on how many there are, so it waits until that is known.
            unscored.append(self.waiting[key])
            while len(unscored) > allowed:
                allowed = 0
                yield self._told(unscored.pop(0), "error")
        coverage = self._access.summary().coverage
        status: Status = "skipped" if coverage and coverage.allowed else "error"
        for item in list(self.waiting.values()):
            yield self._told(item, status)

    def scored(self) -> Iterator[PairItem]:
        """What an interrupted run has finished, but not reported yet."""
        for item in list(self.waiting.values()):
            if self._run.results.pair(item.key).outcome != "unscored":
                yield self._told(item)

    def _told(self, item: PairItem, if_unscored: Status = "error") -> PairItem:
        del self.waiting[item.key]
        item.tell(of_pair(item.key, self._run.results, if_unscored))
        return item
