"""Simulates what healthy arms do on the wire: dropped connections, an outage, and replies that do not repeat.

The faults are counted by the code that a real run uses.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from pytest_abgate.judge.replay import check_stream, replay_faults
from pytest_abgate.records import Replayed, Reply, Request
from pytest_abgate.tap.endpoint import Answer
from pytest_abgate.tap.health import ConnectionErrors

SLOTS, STREAMED = 16, 50
TRIES_IN_AN_OUTAGE = 4
"""Within 5 s, the back-off sends a request at about 0, 0.5, 1.5 and 3.5 s."""
_GOOD, _RESET = Answer(status=200), Answer(retryable=True)
_WORDINGS = [Reply(reasoning=wording) for wording in ("Let me look.", "I will look.")]


def connection_errors(
    calls: Sequence[int], rate: float, draws: np.random.Generator, *, outage: bool
) -> Counter[Hashable]:
    """Count one arm's events by task. `calls` has each task's number of requests."""
    tasks = draws.permutation(np.repeat(np.arange(len(calls)), calls)).tolist()
    resets = (draws.geometric(1 - rate, len(tasks)) - 1).tolist()
    outage_at = draws.integers(len(tasks) - SLOTS) if outage else None
    tries = []
    for place, task in enumerate(tasks):
        if place == outage_at:
            tries += [(each, _RESET) for each in tasks[place : place + SLOTS]] * TRIES_IN_AN_OUTAGE
        tries += [(task, _RESET)] * resets[place]
        tries.append((task, _GOOD))
    errors = ConnectionErrors(is_router=False)
    return Counter(task for task, answer in tries if errors.starts_event(answer))


def stream_mismatches(tasks: int, draws: np.random.Generator) -> Counter[Hashable]:
    """Count by task the mismatches of a faithful arm that words its reasoning in one of two ways at random."""
    answers = []
    for task, wordings in zip(draws.integers(tasks, size=STREAMED), draws.integers(2, size=(STREAMED, 3)), strict=True):
        mismatch, unrepeated = check_stream(Request(), *(_WORDINGS[each] for each in wordings))
        key = {"arm": "candidate", "domain": "all", "task": str(task), "trial": 0, "turn": 1, "mode": "stream"}
        answers.append(Replayed(**key, faults=(mismatch,) if mismatch else (), unrepeated=unrepeated))
    return Counter(int(answer.task) for answer, _ in replay_faults(answers))
