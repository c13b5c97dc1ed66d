"""Measures how often pooled nights show a drop, on the simulated nights of benchmarks/calibration.py."""

import json
import statistics
from pathlib import Path

import numpy as np

from benchmarks.calibration import TASKS, TOLERANCE, TRIALS
from pytest_abgate.stats.scores import Night, TaskRewards, pooled, shows_a_drop

_PUBLISHED = list(json.loads(Path(__file__).with_name("task-difficulty.json").read_text()).values())


def like_nights(drop: float, count: int, draws: np.random.Generator) -> list[Night]:
    """Nights on which each task keeps its difficulty, and each trial is independent."""
    betas = {domain: each["beta"] for domain, each in _PUBLISHED[draws.integers(len(_PUBLISHED))].items()}
    kept = 1 - drop / statistics.fmean(a / (a + b) for a, b in betas.values())
    chances = {(domain, str(task)): draws.beta(*beta) for domain, beta in betas.items() for task in range(TASKS)}

    def trials(chance: float) -> list[float]:
        return [float(draw < chance) for draw in draws.random(TRIALS)]

    return [
        {task: TaskRewards(trials(chance), trials(chance * kept)) for task, chance in chances.items()}
        for _ in range(count)
    ]


def share_that_shows_a_drop(drop: float, nights: int, pools: int) -> float:
    draws = np.random.default_rng(0)
    return statistics.fmean(shows_a_drop(pooled(like_nights(drop, nights, draws)), TOLERANCE) for _ in range(pools))


if __name__ == "__main__":
    alarms, found = (share_that_shows_a_drop(drop, 6, 2000) for drop in (0, 0.05))
    print(f"six nights: {alarms:.1%} false alarms; a drop of 5 points is found on {found:.1%}")
