"""A run's hold on its GPUs: the locks, and the wait until nobody else computes on them."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from pytest_abgate.errors import RunError
from pytest_abgate.host import gpu_processes, nvml
from pytest_abgate.host.clock import running_time
from pytest_abgate.host.locks import Lock
from pytest_abgate.host.places import lock_dir
from pytest_abgate.host.process_records import clear_leftovers
from pytest_abgate.records import Gpu, slug

_POLL_SECONDS = 0.25


class GpuReservation:
    """The locks that one run holds: on its GPUs, on the servers that it attaches to, and on the leg's `host_lock`."""

    def __init__(self, holder: str, timeout: float, note: Callable[[str], None]) -> None:
        self._holder = holder
        self._timeout = timeout
        self._note = note
        self._host: Lock | None = None
        self._held: dict[Gpu, Lock] = {}
        self._servers: list[Lock] = []

    async def take(self, wanted: Collection[Gpu], more: int, pool: Sequence[Gpu], host_lock: Path | None) -> list[Gpu]:
        """Lock the `wanted` GPUs, and `more` idle GPUs from the `pool`. Return the GPUs picked from the pool."""
        started = running_time()
        await self._clear_leftovers()
        if host_lock and not self._host:
            self._host = Lock(host_lock, f"the host lock {host_lock}", ours=False)
            await self._queue_for(self._host, started)
        # All runs lock GPUs in the same order, so that no two can each hold what the other waits for.
        ordered = sorted(set(wanted) - set(self._held), key=lambda gpu: gpu.id)
        if not more:
            for gpu in ordered:
                await self._queue_for(self._held.setdefault(gpu, _lock(gpu)), started)
            return []
        picked: list[Gpu] = []
        others = [gpu for gpu in pool if gpu not in wanted and gpu not in self._held]
        await self._wait(lambda: self._try_all(ordered, more, others, picked), started)
        return picked

    async def take_servers(self, urls: Iterable[str]) -> None:
        """Lock the servers that we attach to and measure, so that no other run here adds to their load or counts."""
        for url in sorted(set(urls)):
            self._servers.append(Lock(lock_dir() / f"server-{slug(url)}.lock", url))
            await self._queue_for(self._servers[-1], running_time())

    async def _clear_leftovers(self) -> None:
        if cleared := await asyncio.to_thread(clear_leftovers):
            self._note(f"cleared what an earlier run left: pid {', '.join(map(str, cleared))}")

    async def _queue_for(self, lock: Lock, started: float) -> None:
        await self._wait(lambda: None if lock.try_take(self._holder) else _held_by(lock), started)

    def _try_all(self, wanted: list[Gpu], more: int, pool: list[Gpu], picked: list[Gpu]) -> str | None:
        """Try once to lock the `wanted` GPUs and `more` from the `pool`, and add the pool's GPUs to `picked`.

        Return None on success, and otherwise what is in the way. It takes all the locks or none: picking does not
        follow the lock order, so it must never hold one lock while it waits for another.
        """
        taken: dict[Gpu, Lock] = {}
        obstacles = []
        for gpu in (*wanted, *pool):
            lock = _lock(gpu)
            if not lock.try_take(self._holder):
                obstacles.append(_held_by(lock))
            elif gpu not in wanted and (busy := _processes_on(gpu)):
                lock.release()
                obstacles.append(_used_by(gpu, busy))
            else:
                taken[gpu] = lock
            if len(taken) == len(wanted) + more and all(each in taken for each in wanted):
                self._held |= taken
                picked += [each for each in taken if each not in wanted]
                return None
        for lock in taken.values():
            lock.release()
        return f"{len(wanted) + more} free GPUs: {'; '.join(obstacles)}"

    async def wait_until_idle(self, gpus: Collection[Gpu], *, clear: bool) -> None:
        """Wait until no process computes on these GPUs. With `clear`, kill the processes that do.

        The wait also covers the moments in which a stopped server of ours gives its memory back.
        """
        # The run that we queued behind may have been killed meanwhile.
        await self._clear_leftovers()

        def obstacle() -> str | None:
            busy = {gpu: found for gpu in gpus if (found := _processes_on(gpu))}
            if clear:
                for gpu, found in busy.items():
                    for process in found:
                        name = gpu_processes.describe(process)
                        if gpu_processes.kill(process):
                            self._note(f"clear_gpus: killed {name} on {gpu}")
            return "; ".join(_used_by(gpu, found) for gpu, found in busy.items()) or None

        remedy = (
            "clear_gpus kills only a process that it can verify and may signal: stop this one by hand."
            if clear
            else "Stop that process, use other GPUs, or set clear_gpus = true."
        )
        await self._wait(obstacle, running_time(), remedy)

    async def _wait(
        self, obstacle: Callable[[], str | None], started: float, remedy: str = "Raise lock_timeout, or use other GPUs."
    ) -> None:
        """Poll until `obstacle` returns None.

        What it returns until then is shown in notes and in the timeout's error.
        """
        noted = -float("inf")
        while (what := obstacle()) is not None:
            waited = running_time() - started
            if waited >= self._timeout > 0:
                raise RunError(f"gave up after {self._timeout:g} s of waiting for {what}. {remedy}")
            if waited - noted >= 300:
                noted = waited
                self._note(f"waiting for {what}")
            await asyncio.sleep(_POLL_SECONDS)

    def descriptors(self, gpus: Iterable[Gpu]) -> list[int]:
        """The descriptors of the host lock and of these GPUs' locks, for the servers' supervisors to hold."""
        locks = [self._host, *(self._held[gpu] for gpu in gpus)]
        return [lock.fd for lock in locks if lock and lock.fd is not None]

    def keep_only(self, gpus: Collection[Gpu]) -> None:
        """Release the locks of all GPUs but these."""
        for gpu in set(self._held) - set(gpus):
            self._held.pop(gpu).release()

    def release(self) -> None:
        self.keep_only(())
        while self._servers:
            self._servers.pop().release()
        if self._host:
            self._host.release()
            self._host = None


def _lock(gpu: Gpu) -> Lock:
    return Lock(lock_dir() / f"gpu-{gpu.id.replace('/', '_')}.lock", str(gpu))


def _processes_on(gpu: Gpu) -> list[nvml.GpuProcess] | None:
    return nvml.processes_on(gpu.id) if gpu.name else None


def _held_by(lock: Lock) -> str:
    return f"{lock.what}, held by {lock.holder()}"


def _used_by(gpu: Gpu, found: list[nvml.GpuProcess]) -> str:
    return f"{gpu}, in use by {', '.join(map(gpu_processes.describe, found))}"
