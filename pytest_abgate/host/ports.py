"""Free loopback ports that stay ours until a slow server binds them, and enough open files for their connections."""

import contextlib
import random
import resource
import socket
from pathlib import Path

import psutil

from pytest_abgate.errors import RunError

LOOPBACK = "127.0.0.1"
# Below the kernel's range for outgoing connections, any of which could take a port while weights load.
_RANGE = range(20_000, 29_000)

_PER_EPISODE = 5
"""An episode's sockets: from its harness to the tap, and from the tap to the arm and the simulators."""
_OTHERS = 160


class Ports:
    """The ports that one run has claimed. No other run on this host takes them until they are released."""

    def __init__(self) -> None:
        self._claims = contextlib.ExitStack()

    def take(self, *offsets: int) -> int:
        """Claim a free port, together with the ports that lie each of the `offsets` above it."""
        for port in random.SystemRandom().sample(_RANGE, 500):
            with contextlib.suppress(OSError), contextlib.ExitStack() as attempt:
                for offset in (0, *offsets):
                    # An abstract socket's name tells our other runs, and goes away with this process.
                    attempt.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0abgate-port-{port + offset}")
                    with socket.socket() as probe:
                        probe.bind((LOOPBACK, port + offset))
                self._claims.enter_context(attempt.pop_all())
                return port
        raise RunError(f"no free port between {_RANGE.start} and {_RANGE.stop}. Stop some servers on this host.")

    def release(self) -> None:
        self._claims.close()


def program_listening_on(port: int | None) -> Path | None:
    """The executable of the process that listens on a port of this host, or None if we cannot see it."""
    with contextlib.suppress(psutil.Error):
        for each in psutil.net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port and each.pid:
                return Path(psutil.Process(each.pid).exe())
    return None


def allow_open_files(episodes: int) -> str | None:
    """Raise the soft limit to what so many episodes need at once. Describe the problem if the hard limit is too low."""
    needed = _OTHERS + _PER_EPISODE * episodes
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and hard < needed:
        return (
            f"{episodes} episodes at once need about {needed:,} open files, and the hard limit is {hard:,}. "
            "Raise `ulimit -Hn`, or lower concurrency."
        )
    if soft != resource.RLIM_INFINITY and soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    return None
