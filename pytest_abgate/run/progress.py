"""How far a run has come. The `LegRunner` writes it, and any thread may read it."""

import queue
import time
from dataclasses import dataclass, field

from pytest_abgate.records import Role


@dataclass
class ArmProgress:
    """One arm's phase, and its progress through its episodes or its replayed requests."""

    phase: str = "waiting"
    total: int = 0
    done: int = 0
    in_flight: int = 0
    _since: float = 0.0
    _done_before: int = 0

    def begin(self, phase: str, total: int, done: int) -> None:
        """Enter a phase in which `done` of `total` items are already finished."""
        self.phase, self.total, self.done = phase, total, done
        self._since, self._done_before = time.monotonic(), done

    def seconds_per_item(self) -> float | None:
        """Return the pace since the phase began, or None until an item has finished in it."""
        finished = self.done - self._done_before
        return (time.monotonic() - self._since) / finished if finished else None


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
            (pace.get(role) or known[0]) * (each.total - each.done)
            for role, each in self.arms.items()
            if each.phase in ("episodes", "waiting", "starting")
        ]
        return sum(left) if self.sequential else max(left)
