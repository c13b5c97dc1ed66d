"""Tells the pairs' items their results, in the order in which those come in."""

from collections.abc import Iterator, Sequence

from pytest_abgate.plugin.desk import LocalDesk
from pytest_abgate.plugin.nodes import PairItem
from pytest_abgate.report.coverage import allowance
from pytest_abgate.report.outcomes import Status, of_pair
from pytest_abgate.run.handle import Run


class PairQueue:
    def __init__(self, items: Sequence[PairItem], run: Run, desk: LocalDesk) -> None:
        self.waiting = {item.key: item for item in items}
        self._run = run
        self._desk = desk

    def __iter__(self) -> Iterator[PairItem]:
        results = self._run.results
        unscored: list[PairItem] = []
        allowed = allowance(results)
        for key in self._run.pairs():
            if results.pair(key).outcome != "unscored":
                yield self._told(self.waiting[key])
                continue
            # Whether it is skipped or an error depends on how many there are, so it waits until that is known.
            unscored.append(self.waiting[key])
            while len(unscored) > allowed:
                allowed = 0
                yield self._told(unscored.pop(0), "error")
        coverage = self._desk.summary().coverage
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
