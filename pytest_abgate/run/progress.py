"""How far a run has come. The `LegRunner` writes it, and any thread may read it."""

import contextlib
import queue
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_abgate.records import Role

_NEARLY = 0.9
"""How far on an episode is taken to be once it has outlasted the usual one."""


@dataclass
class ArmProgress:
    """One arm's phase, and its progress through its episodes or its replayed requests."""

    phase: str = "waiting"
    total: int = 0
    done: int = 0
    _since: float = 0.0
    _done_before: int = 0
    _starts: dict[object, float] = field(default_factory=dict)
    """When each episode in flight began."""
    _played: int = 0
    _played_seconds: float = 0.0

    @property
    def in_flight(self) -> int:
        return len(self._starts)

    @contextlib.contextmanager
    def playing(self) -> Iterator[None]:
        """Count an episode as in flight."""
        episode = object()
        self._starts[episode] = time.monotonic()
        try:
            yield
        finally:
            self._played += 1
            self._played_seconds += time.monotonic() - self._starts.pop(episode)

    @property
    def partly_done(self) -> float:
        """How many whole episodes those in flight add up to, if each takes as long as the finished ones did."""
        usual, now = self._played_seconds / max(self._played, 1), time.monotonic()
        return sum(min((now - start) / usual, _NEARLY) for start in list(self._starts.values())) if usual else 0.0

    def begin(self, phase: str, total: int, done: int) -> None:
        """Enter a phase in which `done` of `total` items are already finished."""
        self.phase, self.total, self.done = phase, total, done
        self._since, self._done_before = time.monotonic(), done

    def seconds_per_item(self) -> float | None:
        """Return the pace since the phase began, or None until an item has finished in it."""
        finished = self.done - self._done_before
        return (time.monotonic() - self._since) / (finished + self.partly_done) if finished else None


@dataclass
class Progress:
    """The progress of a whole run, with the notes that are waiting to be printed."""

    arms: dict[Role, ArmProgress]
    sequential: bool = False
    phase: str = "checking"
    """The phase of the run as a whole. It is empty while the arms go through their own phases."""
    notes: "queue.SimpleQueue[str]" = field(default_factory=queue.SimpleQueue)

    def seconds_left(self) -> float | None:
        """Estimate the time left from the pace so far. An arm that waits its turn is given the other arm's pace."""
        pace = {role: each.seconds_per_item() for role, each in self.arms.items() if each.phase == "episodes"}
        known = [seconds for seconds in pace.values() if seconds]
        if not known:
            return None
        left = [
            (pace.get(role) or known[0]) * (each.total - each.done - each.partly_done)
            for role, each in self.arms.items()
            if each.phase in ("episodes", "waiting", "starting")
        ]
        return sum(left) if self.sequential else max(left)
