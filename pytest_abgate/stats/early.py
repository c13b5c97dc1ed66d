"""A test that stays valid however often it is looked at, for ending a clearly broken run."""

import math

from pytest_abgate.stats.figures import TaskRewards, pass_k

ALPHA = 0.005
_STAKES = (0.5, 0.99)
_FULL_LOSS = 0.5
"""A drop of this much wins a bet in full, so a baseline that passes every other trial does not slow the test."""


class EarlyStop:
    """A sequential test that bets, task after task, that the candidate loses by more than the tolerance.

    Between identical arms no bet can expect to gain. By Ville's inequality the mean wealth then ever reaches 1 / ALPHA
    on at most ALPHA of runs.
    """

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._wealth = [1.0] * len(_STAKES)

    def add(self, task: TaskRewards) -> bool:
        """Count one more task, and say whether to stop."""
        drop = pass_k(task.baseline, 1) - pass_k(task.candidate, 1)
        gain = (max(-_FULL_LOSS, min(_FULL_LOSS, drop)) - self._tolerance) / (_FULL_LOSS + self._tolerance)
        self._wealth = [wealth * (1 + stake * gain) for wealth, stake in zip(self._wealth, _STAKES, strict=True)]
        return math.fsum(self._wealth) / len(_STAKES) >= 1 / ALPHA
