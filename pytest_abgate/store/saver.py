"""Saves episodes off the event loop. Episodes that end close together share one change of thread and one commit."""

import asyncio
import contextlib
from collections.abc import Callable

from pytest_abgate.store.writer import Attempt, RunWriter

_GATHER_SECONDS = 0.25


class EpisodeSaver:
    """A queue that writes finished episodes to the run's folder in batches, on another thread."""

    def __init__(self, writer: RunWriter, saved: Callable[[Attempt], None]) -> None:
        """Create the queue. `saved` is called with each attempt that reaches the disk, even if its caller is gone."""
        self._writer, self._saved = writer, saved
        self._batch: list[Callable[[], Attempt]] = []
        self._hurry = asyncio.Event()
        self._next: asyncio.Task[list[Attempt]] | None = None
        self._unfinished: set[asyncio.Task[list[Attempt]]] = set()

    async def save(self, make: Callable[[], Attempt], *, at_once: bool) -> Attempt:
        """Save the attempt that `make` builds, and return it once it is on disk.

        `make` runs off the event loop too, since reading a long wire would hold up the tap. With `at_once`, the batch
        is written without waiting for more attempts.
        """
        place = len(self._batch)
        self._batch.append(make)
        if self._next is None:
            self._hurry.clear()
            task = asyncio.create_task(self._gather())
            self._unfinished.add(task)
            task.add_done_callback(self._unfinished.discard)
            self._next = task
        if at_once:
            self._hurry.set()
        return (await asyncio.shield(self._next))[place]

    async def flush(self) -> None:
        """Write the waiting attempts now, and wait for every batch. Errors are left to the callers of `save`."""
        self._hurry.set()
        await asyncio.gather(*map(asyncio.shield, self._unfinished), return_exceptions=True)

    async def _gather(self) -> list[Attempt]:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._hurry.wait(), _GATHER_SECONDS)
        batch, self._batch, self._next = self._batch, [], None
        attempts = await asyncio.to_thread(self._write, batch)
        for attempt in attempts:
            self._saved(attempt)
        return attempts

    def _write(self, batch: list[Callable[[], Attempt]]) -> list[Attempt]:
        return self._writer.add_episodes([make() for make in batch])
