"""A long-lived harness process that takes orders as JSON lines, and answers them in any order."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pytest_abgate.arms.logs import fatal_line
from pytest_abgate.errors import RunError
from pytest_abgate.host.server import describe_exit
from pytest_abgate.suites.suite import Played

_LONGEST_LINE = 256 << 20
_START_SECONDS = 300


def failure(answer: Mapping[str, Any]) -> Played:
    """Of an answer that holds an `error`."""
    return Played(error=answer["error"], raised="on_reply" in answer, on_reply=answer.get("on_reply", False))


class Pipe:
    """The process says `{}` once it is ready, and exits when its stdin closes, so it cannot outlive the run."""

    def __init__(
        self,
        python: Path,
        worker: Path,
        environment: Mapping[str, str],
        log: Path,
        first: Mapping[str, Any] | None = None,
    ) -> None:
        """Each new process is given the order `first`."""
        self._first = first
        self._argv = (str(python), "-P", str(Path(__file__).with_name("serving.py")), str(worker))
        self._environment = environment
        self._log = log
        self._process: asyncio.subprocess.Process | None = None
        self._reader: asyncio.Task[None] | None = None
        self._waiting: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._numbers = itertools.count()
        self._starting = asyncio.Lock()

    async def start(self) -> None:
        """Also starts a new one after a crash."""
        async with self._starting:
            if self._reader and not self._reader.done():
                return
            with self._log.open("ab") as log:
                log_start = log.tell()
                self._process = process = await asyncio.create_subprocess_exec(
                    *self._argv,
                    env=self._environment,
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=log,
                    limit=_LONGEST_LINE,
                    start_new_session=True,
                )
            assert process.stdout is not None
            try:
                async with asyncio.timeout(_START_SECONDS):
                    ending = None if await process.stdout.readline() else describe_exit(await process.wait())
            except TimeoutError:
                ending = f"was not ready within {_START_SECONDS} s"
            if ending:
                line = fatal_line(self._log, log_start)
                raise RunError(f"the harness {ending} as it started: {line}", line=line)
            self._reader = asyncio.create_task(self._read(process))
            if self._first and "error" in (answer := await self._ask(self._first)):
                await self.stop()
                raise RunError(f"the harness failed as it started: {answer['error']}")

    async def ask(self, order: Mapping[str, Any]) -> dict[str, Any]:
        """The answer; or, if the process dies first, one with only an `error`."""
        await self.start()
        return await self._ask(order)

    async def _ask(self, order: Mapping[str, Any]) -> dict[str, Any]:
        assert self._process is not None
        assert self._process.stdin is not None
        number = next(self._numbers)
        self._waiting[number] = asyncio.Future()
        try:
            self._process.stdin.write(json.dumps({**order, "id": number}).encode() + b"\n")
            return await self._waiting[number]
        finally:
            del self._waiting[number]

    async def _read(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout is not None
        while (line := await process.stdout.readline()).endswith(b"\n"):
            answer = json.loads(line)
            if (waiting := self._waiting.get(answer["id"])) and not waiting.done():
                waiting.set_result(answer)
        error = f"its process {describe_exit(await process.wait())} (log: {self._log})"
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_result({"error": error})

    async def stop(self) -> None:
        if process := self._process:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
        if self._reader:
            await self._reader


def ask_once(make: Callable[[Path], Pipe], order: Mapping[str, Any]) -> dict[str, Any]:
    """For collection, which may or may not be inside an event loop. `make` is given a log."""

    async def ask(pipe: Pipe) -> dict[str, Any]:
        try:
            return await pipe.ask(order)
        except RunError as error:
            return {"error": str(error)}
        finally:
            await pipe.stop()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, ask(make(Path(folder, "log")))).result()
