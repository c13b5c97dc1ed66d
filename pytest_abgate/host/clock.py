"""An event loop whose clock stands still while this process does, so that our own pause ends no arm's request."""

import asyncio
import time

_BEAT_SECONDS = 0.1
_LONGEST_GAP = 0.5
"""The loop looks at its clock on every beat. A longer gap means that it was stopped, by Ctrl-Z for example."""


class PausingLoop(asyncio.SelectorEventLoop):
    """The event loop of a run. Every timeout and duration that is measured by its clock leaves pauses out."""

    def __init__(self) -> None:
        self._paused_seconds = 0.0
        self._last_look = time.monotonic()
        super().__init__()
        self._beat()

    def _beat(self) -> None:
        self.call_later(_BEAT_SECONDS, self._beat)

    def time(self) -> float:
        now = time.monotonic()
        if now - self._last_look > _LONGEST_GAP:
            self._paused_seconds += now - self._last_look - _BEAT_SECONDS
        self._last_look = now
        return super().time() - self._paused_seconds


def running_time() -> float:
    """Read the clock of the running event loop."""
    return asyncio.get_running_loop().time()
