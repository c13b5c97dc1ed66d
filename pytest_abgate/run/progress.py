"""How far a run has come. The engine writes it, and any thread may read it."""

import queue
import time
from dataclasses import dataclass, field

from pytest_abgate.records import Role


@dataclass
class ArmProgress:
    """One arm's episodes, or its replayed requests."""

    phase: str = "waiting"
    total: int = 0
    done: int = 0
    in_flight: int = 0
    _since: float = 0.0
    _done_before: int = 0

    def begin(self, phase: str, total: int, done: int) -> None:
        self.phase, self.total, self.done = phase, total, done
        self._since, self._done_before = time.monotonic(), done

    def seconds_per_item(self) -> float | None:
        finished = self.done - self._done_before
        return (time.monotonic() - self._since) / finished if finished else None


@dataclass
class Progress:
    arms: dict[Role, ArmProgress]
    sequential: bool = False
    phase: str = "checking"
    """The run's, until its arms start."""
    notes: "queue.SimpleQueue[str]" = field(default_factory=queue.SimpleQueue)

    def seconds_left(self) -> float | None:
        """From the pace so far. An arm that waits its turn is taken to have the other's."""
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
