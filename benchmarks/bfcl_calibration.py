"""Measures how often each overall figure gives the right verdict, on simulated nights at BFCL's sizes."""

import numpy as np

from pytest_abgate.stats.scores import TaskRewards, score
from pytest_abgate.verdict.scores import decide_by_scores

SIZES = (400, 100, 50, 200, 200, 200, 240, 258, 1053, 16, 24, 884, 16, 200, 200, 200, 200)
CHANGING, TOLERANCE = 0.1, 0.02
_PAIRS = [TaskRewards([1.0], [0.0]), TaskRewards([0.0], [1.0]), TaskRewards([1.0], [1.0]), TaskRewards([0.0], [0.0])]


def share_of_regressions(drop: float, nights: int, *, pooled: bool) -> float:
    """A tenth of the entries change by chance, either way. The candidate also loses `drop` of them all."""
    draws = np.random.default_rng(0)
    chances = [CHANGING / 2 + drop, CHANGING / 2, 0.7 - drop, 0.3 - CHANGING]
    regressions = 0
    for _ in range(nights):
        domains = {str(n): [_PAIRS[each] for each in draws.choice(4, size, p=chances)] for n, size in enumerate(SIZES)}
        regressions += decide_by_scores(score(domains, 1, pooled=pooled), TOLERANCE).state == "regression"
    return regressions / nights


if __name__ == "__main__":
    for name, pooled in (("entries", True), ("categories", False)):
        alarms, found = (share_of_regressions(drop, 1000, pooled=pooled) for drop in (0, 0.03))
        print(f"mean of {name}: {alarms:.1%} false alarms; a drop of 3 points is found on {found:.1%} of nights")
