"""A test that stays valid however often it is looked at, for ending a clearly broken run."""

import math
from collections.abc import Iterable

from pytest_abgate.stats.figures import TaskRewards, pass_k

ALPHA = 0.005
_STAKES = (0.25, 0.5, 0.75, 0.95)


class EarlyStop:
    """Bets, task after task, that the candidate loses by more than the tolerance.

    If it does not, no bet can expect to gain. By Ville's inequality the mean wealth then ever reaches 1 / ALPHA on at
    most ALPHA of runs.
    """

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._wealth = [1.0] * len(_STAKES)

    def add(self, task: TaskRewards) -> bool:
        """Count one more task, and say whether to stop."""
        drop = max(-1.0, min(1.0, pass_k(task.baseline, 1) - pass_k(task.candidate, 1)))
        gain = (drop - self._tolerance) / (1 + self._tolerance)
        self._wealth = [wealth * (1 + stake * gain) for wealth, stake in zip(self._wealth, _STAKES, strict=True)]
        return math.fsum(self._wealth) / len(_STAKES) >= 1 / ALPHA


def stops_after(tasks: Iterable[TaskRewards], tolerance: float) -> int | None:
    """The number of tasks after which the test stops, if it does."""
    test = EarlyStop(tolerance)
    return next((count for count, task in enumerate(tasks, start=1) if test.add(task)), None)
