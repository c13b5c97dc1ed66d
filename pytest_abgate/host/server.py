"""The run's handle on one supervised server."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from pytest_abgate.host.process_records import clear_leftovers


def describe_exit(code: int) -> str:
    """Say how a process ended, in words that follow its name: "exited with code 1", for example."""
    if code < 0 and -code in signal.valid_signals():
        return f"was killed by signal {-code} ({signal.strsignal(-code)})"
    return f"exited with code {code}"


class Server:
    """A server process that runs under a supervisor of its own."""

    def __init__(self, supervisor: asyncio.subprocess.Process) -> None:
        self._supervisor = supervisor
        self.ended = asyncio.create_task(self._ending())
        """A task that finishes as soon as the server's first process is gone. Its result says how it ended."""

    @classmethod
    async def start(
        cls,
        argv: Sequence[str],
        env: Mapping[str, str],
        log: Path,
        *,
        grace: float,
        stop_command: Sequence[str] = (),
        secrets: Collection[str] = (),
        locks: Collection[int] = (),
    ) -> "Server":
        """Start a supervisor, which starts the command. This does not wait for the server to be ready."""
        command = (sys.executable, "-P", "-m", "pytest_abgate.host.supervisor")
        supervisor = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            # It gets its own session, so that Ctrl-C and a kill of our process group leave it to clean up.
            start_new_session=True,
            pass_fds=tuple(locks),
        )
        # The job goes through a pipe, because anyone on the host can read a process's arguments.
        job = {"argv": list(argv), "env": dict(env), "log": str(log), "grace": grace, "parent": os.getpid()}
        job |= {"stop_command": list(stop_command), "secrets": list(secrets)}
        assert supervisor.stdin is not None
        supervisor.stdin.write(json.dumps(job).encode() + b"\n")
        return cls(supervisor)

    async def _ending(self) -> str:
        assert self._supervisor.stdout is not None
        if not (line := await self._supervisor.stdout.readline()):
            return "lost its supervisor"
        event = json.loads(line)
        return f"could not be started: {event['error']}" if "error" in event else describe_exit(event["exit"])

    async def stop(self) -> None:
        """Stop the server, and return when none of its descendants is left."""
        assert self._supervisor.stdin is not None
        self._supervisor.stdin.close()
        if await self._supervisor.wait():
            await asyncio.to_thread(clear_leftovers)
