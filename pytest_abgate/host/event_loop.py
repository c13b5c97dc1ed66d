"""An event loop whose clock stands still while this process does, and a way to run coroutines side by side on it."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any

_BEAT_SECONDS = 0.1
_LONGEST_GAP = 0.5
"""The loop looks at its clock on every beat. A longer gap means that it was stopped, by Ctrl-Z for example."""


class PausingLoop(asyncio.SelectorEventLoop):
    """The event loop of a run. Every timeout and duration that is measured by its clock leaves pauses out.

    A pause of our own process therefore never ends an arm's request.
    """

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


async def first_of(*works: Coroutine[Any, Any, object]) -> None:
    """Run the coroutines until one ends, and raise its error if it failed. The others are cancelled and awaited."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()


def first_error(error: BaseException) -> BaseException:
    """Unwrap exception groups, and return the error that brought the task group down."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
