"""Saves episodes off the event loop. Those that end close together share one change of thread and one commit."""

import asyncio
import contextlib
from collections.abc import Callable

from pytest_abgate.store.writer import Attempt, RunWriter

_GATHER_SECONDS = 0.25


class EpisodeSaver:
    def __init__(self, writer: RunWriter, saved: Callable[[Attempt], None]) -> None:
        """`saved` hears of each one that is on disk, also where its caller has been cancelled meanwhile."""
        self._writer, self._saved = writer, saved
        self._batch: list[Callable[[], Attempt]] = []
        self._hurry = asyncio.Event()
        self._next: asyncio.Task[list[Attempt]] | None = None
        self._unfinished: set[asyncio.Task[list[Attempt]]] = set()

    async def save(self, make: Callable[[], Attempt], *, at_once: bool) -> Attempt:
        """Returns once it is on disk. It is made off the loop too, since reading a long wire would hold up the tap."""
        place = len(self._batch)
        self._batch.append(make)
        if self._next is None:
            self._hurry.clear()
            self._unfinished.add(task := asyncio.create_task(self._gather()))
            task.add_done_callback(self._unfinished.discard)
            self._next = task
        if at_once:
            self._hurry.set()
        return (await asyncio.shield(self._next))[place]

    async def flush(self) -> None:
        """Errors are left to those who asked for the saving."""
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
        attempts = [make() for make in batch]
        self._writer.add_episodes(attempts)
        return attempts
