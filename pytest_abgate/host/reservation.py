"""A run's hold on its GPUs: the file locks, and the wait until no other process computes there."""

import asyncio
import contextlib
import fcntl
import os
import re
import signal
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

import psutil

from pytest_abgate.errors import RunError
from pytest_abgate.host import nvml
from pytest_abgate.host.event_loop import running_time
from pytest_abgate.host.nvml import GpuProcess
from pytest_abgate.host.places import lock_dir
from pytest_abgate.host.process_records import clear_leftovers
from pytest_abgate.records import Gpu, slug

_POLL_SECONDS = 0.25

_HOST_PID_NAMESPACE = 0xEFFFFFFC  # PROC_PID_INIT_INO in the kernel


class Lock:
    """An exclusive `flock` on one file.

    It says who holds it, and is free once every process that has its descriptor is gone.
    """

    def __init__(self, path: Path, what: str, *, ours: bool = True) -> None:
        """Prepare the lock without taking it. `what` is how messages name the thing that it guards.

        A file that is not `ours` belongs to other jobs too, so nothing is written into it.
        """
        self.path = path
        self.what = what
        self.fd: int | None = None
        self._ours = ours

    def try_take(self, holder: str) -> bool:
        """Take the lock if it is free, and return whether it was. `holder` is how other runs will name us."""
        fd = self._open()
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            return False
        self.fd = fd
        if self._ours:
            with contextlib.suppress(OSError):
                os.ftruncate(fd, 0)
                os.write(
                    fd, f"{holder} (pid {os.getpid()}, uid {os.getuid()}, since {time.strftime('%F %T')})".encode()
                )
        return True

    def _open(self) -> int:
        flags = os.O_RDWR | os.O_NOFOLLOW if self._ours else os.O_RDONLY
        try:
            # O_CREAT on another user's file in a sticky folder is refused, so it is used only for a new file.
            with contextlib.suppress(FileExistsError):
                fd = os.open(self.path, flags | os.O_CREAT | os.O_EXCL, 0o666)
                os.fchmod(fd, 0o666)
                return fd
            return os.open(self.path, flags)
        except OSError as error:
            raise RunError(f"cannot open {self.path} to lock {self.what}: {error.strerror}.") from None

    def holder(self) -> str:
        """Describe who holds the lock, from the note in its file or else from /proc/locks."""
        with contextlib.suppress(OSError):
            if self._ours and (note := self.path.read_text(errors="replace")[:300]):
                return note
            inode = f":{self.path.stat().st_ino}"
            for fields in map(str.split, Path("/proc/locks").read_text().splitlines()):
                if fields[1] == "FLOCK" and fields[5].endswith(inode):
                    return f"pid {fields[4]}"
        return "another process"

    def release(self) -> None:
        """Close our descriptor without unlocking. A supervisor that shares it keeps the lock while its tree lives."""
        if self.fd is not None:
            os.close(self.fd)
            self.fd = None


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
                        name = _describe_process(process)
                        if _kill_process(process):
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
    return f"{gpu}, in use by {', '.join(map(_describe_process, found))}"


def _is_verified(found: GpuProcess) -> bool:
    """Whether the pid that NVML gave is really this process here. In a container it may be the host's."""
    try:
        opened = [os.readlink(fd) for fd in Path(f"/proc/{found.pid}/fd").iterdir()]
        ancestors = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    except (OSError, psutil.Error):
        return False
    return found.pid not in ancestors and any(_is_gpu_device(path) for path in opened)


def _is_gpu_device(path: str) -> bool:
    # Only CUDA opens the unified-memory device. A monitor such as nvidia-smi opens the numbered ones too.
    pattern = r"nvidia(\d+|-uvm)" if _in_host_namespace() else "nvidia-uvm"
    return re.fullmatch(pattern, os.path.basename(path)) is not None


def _in_host_namespace() -> bool:
    return os.stat("/proc/self/ns/pid").st_ino == _HOST_PID_NAMESPACE


def _describe_process(found: GpuProcess) -> str:
    """Describe a process for a message. Its arguments are left out, because they may hold somebody's key."""
    details = [f"{found.megabytes} MiB"] if found.megabytes else []
    try:
        process = psutil.Process(found.pid)
        details = [process.name(), f"user {process.username()}", *details]
    except psutil.Error:
        details.append("not visible from here")
    return f"pid {found.pid} ({', '.join(details)})"


def _kill_process(found: GpuProcess) -> bool:
    """Kill the process if it can be verified and signalled, and return whether it was killed."""
    with contextlib.suppress(OSError):
        if _is_verified(found):
            os.kill(found.pid, signal.SIGKILL)
            return True
    return False
