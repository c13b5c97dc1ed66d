"""Free loopback ports that stay ours until a slow server binds them."""

import random
import socket

from pytest_abgate.errors import RunError

LOOPBACK = "127.0.0.1"
# Below the kernel's range for outgoing connections, any of which could take a port while weights load.
_RANGE = range(20_000, 29_000)


class Ports:
    def __init__(self) -> None:
        self._claims: list[socket.socket] = []

    def take(self) -> int:
        for port in random.SystemRandom().sample(_RANGE, 500):
            # An abstract socket's name tells our other runs, and goes away with this process.
            claim = socket.socket(socket.AF_UNIX)
            try:
                claim.bind(f"\0abgate-port-{port}")
                with socket.socket() as probe:
                    probe.bind((LOOPBACK, port))
            except OSError:
                claim.close()
            else:
                self._claims.append(claim)
                return port
        raise RunError(f"no free port between {_RANGE.start} and {_RANGE.stop}. Stop some servers on this host.")

    def release(self) -> None:
        while self._claims:
            self._claims.pop().close()
