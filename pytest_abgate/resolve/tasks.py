"""The tasks and pairs that a leg plays."""

from dataclasses import dataclass

from pytest_abgate.legs.schema import Leg
from pytest_abgate.limits import require_playable_size
from pytest_abgate.records import PairKey, Party
from pytest_abgate.suites import sample
from pytest_abgate.suites.protocol import Catalog, Task


@dataclass(frozen=True)
class LegTasks:
    """A suite's catalog, with the part of it that a leg's cap keeps."""

    catalog: Catalog
    by_key: dict[tuple[str, str], Task]
    """The tasks within the cap, in order, by domain and id."""
    pairs: list[PairKey]

    @classmethod
    def of(cls, leg: Leg, catalog: Catalog) -> "LegTasks":
        kept = [task for tasks in catalog.tasks.values() for task in sample.capped(tasks, leg.tasks, leg.sample)]
        by_key = {(task.domain, task.id): task for task in kept}
        require_playable_size(len(by_key), leg.trials)
        pairs = [PairKey(*key, trial) for key in by_key for trial in range(leg.trials)]
        return cls(catalog, by_key, [key for key in pairs if catalog.only_pairs is None or key in catalog.only_pairs])

    @property
    def parties(self) -> set[Party]:
        """The parties that at least one of the tasks calls."""
        return {party for task in self.by_key.values() for party in task.parties}
