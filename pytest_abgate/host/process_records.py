"""Records of the processes under each supervisor, so that the next run can clear what a killed supervisor left."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.files import write_atomically
from pytest_abgate.host.places import state_dir


class Identity(NamedTuple):
    """One process, named by its pid and its start time. A pid alone is not enough, because pids are used again."""

    pid: int
    started: str

    @property
    def alive(self) -> bool:
        return identify(self.pid) == self


def _namespace() -> str:
    """A name for this boot and this container, outside which a pid means nothing."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot[:8]}{os.stat('/proc/self/ns/pid').st_ino}"


def identify(pid: int) -> Identity | None:
    """Identify a live process. Return None if it has ended, even if nobody has reaped it yet."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if not fields or fields[0] == b"Z" else Identity(pid, fields[19].decode())


def path_for(supervisor: Identity) -> Path:
    """The file in which this supervisor records its processes."""
    return state_dir("ledger") / f"{_namespace()}-{supervisor.pid}-{supervisor.started}.json"


def write(path: Path, pids: Iterable[int]) -> None:
    """Replace a supervisor's record with those of these processes that are still alive."""
    write_atomically(path, json.dumps([found for pid in pids if (found := identify(pid))]).encode())


def clear_leftovers() -> list[int]:
    """Kill what dead supervisors of this user left, and return the pids."""
    killed: list[Identity] = []
    for path in state_dir("ledger").glob(f"{_namespace()}-*.json"):
        _, pid, started = path.stem.split("-")
        if not Identity(int(pid), started).alive:
            with contextlib.suppress(OSError, ValueError):
                killed += _kill_trees([Identity(*entry) for entry in json.loads(path.read_text())])
            path.unlink(missing_ok=True)
    deadline = time.monotonic() + 10
    while any(each.alive for each in killed) and time.monotonic() < deadline:
        time.sleep(0.05)
    return [each.pid for each in killed]


def _kill_trees(roots: list[Identity]) -> list[Identity]:
    import psutil

    doomed = {root for root in roots if root.alive}
    for root in list(doomed):
        with contextlib.suppress(psutil.Error):
            children = psutil.Process(root.pid).children(recursive=True)
            doomed |= {found for child in children if (found := identify(child.pid))}
    for each in doomed:
        with contextlib.suppress(OSError):
            os.kill(each.pid, signal.SIGKILL)
    return sorted(doomed)
