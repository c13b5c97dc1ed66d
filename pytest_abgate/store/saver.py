"""Saves episodes off the event loop. Those that end close together share one change of thread and one commit."""

import asyncio
from collections.abc import Callable

from pytest_abgate.store.writer import Attempt, RunWriter

_GATHER_SECONDS = 0.25


class Saver:
    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._batch: list[Callable[[], Attempt]] = []
        self._next: asyncio.Task[list[Attempt]] | None = None

    async def save(self, make: Callable[[], Attempt]) -> Attempt:
        """Returns once it is on disk. It is made off the loop too, since reading a long wire would hold up the tap."""
        place = len(self._batch)
        self._batch.append(make)
        self._next = self._next or asyncio.create_task(self._gather())
        return (await asyncio.shield(self._next))[place]

    async def _gather(self) -> list[Attempt]:
        await asyncio.sleep(_GATHER_SECONDS)
        batch, self._batch, self._next = self._batch, [], None
        return await asyncio.to_thread(self._write, batch)

    def _write(self, batch: list[Callable[[], Attempt]]) -> list[Attempt]:
        attempts = [make() for make in batch]
        self._writer.add_episodes(attempts)
        return attempts
