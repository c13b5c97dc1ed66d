"""Starts, watches and stops an arm of any kind."""

import asyncio
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from pytest_abgate.errors import RunError
from pytest_abgate.host import programs
from pytest_abgate.host.environment import expand
from pytest_abgate.host.event_loop import running_time
from pytest_abgate.host.logs import end_of, explained, fatal_line, last_line, saying_whose_flag, states_a_cause
from pytest_abgate.host.ports import LOOPBACK
from pytest_abgate.host.server import Server
from pytest_abgate.stacks.kind import Launch, Step
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.health import Health

_POLL_SECONDS = 0.1
_REFUSING_FOR = 30.0
"""A server that is up but answers the probe with an error for this long will not get better."""


@dataclass(frozen=True)
class ProcessSettings:
    """The settings that all the processes of one arm share."""

    environment: Mapping[str, str]
    log_prefix: Path
    """The start of each log's path. A hyphen, the step's name and `.log` are added to it."""
    secrets: Collection[str]
    """The values to mask in the logs."""
    venv: Path | None = None
    locks: Collection[int] = ()
    """The file descriptors of the locks that each supervisor holds while its processes live."""
    grace: float = 10.0
    """The seconds between SIGTERM and SIGKILL. With a stop command's 15 s, the processes are gone within 30 s."""
    uses: Collection[str] = ()
    """The arm's keys that a remedy may name."""
    arm_keys: str = ""
    """All the arm's keys as text, which shows whether a flag is the user's."""


@dataclass
class _Process:
    """A step that has been started, with its server and its log."""

    step: Step
    server: Server
    log: Path
    log_start: int
    """Where the part of the log begins that can explain a failure.

    Before it lie the errors of an earlier run that is now resumed, and those that a ready server has lived through.
    """


class RunningArm:
    """The processes of one arm, which it starts, watches and stops."""

    def __init__(self, launch: Launch, health: Health, client: Client, settings: ProcessSettings) -> None:
        self.health = health
        self.launch = launch
        self._client = client
        self._settings = settings
        self._processes: list[_Process] = []
        self._waiting_for = ""

    async def start(self, timeout: float) -> None:
        """Start the steps in order, and return once a real completion has come back. A timeout of 0 is no limit."""
        await self._start(self.launch.steps, timeout)

    async def restart_gateway(self, timeout: float) -> None:
        """Stop the last step, and start it again on the same port."""
        gateway = self.launch.steps[-1]
        if self._processes and self._processes[-1].step is gateway:
            await self._processes.pop().server.stop()
        await self._start([gateway], timeout)

    async def _start(self, steps: Sequence[Step], timeout: float) -> None:
        try:
            async with asyncio.timeout(timeout or None):
                for step in steps:
                    await self._spawn(step)
                    if step.port:
                        await self._until_listening(step, step.port)
                log_ends = [end_of(process.log) for process in self._processes]
                await self._until_answering()
        except TimeoutError:
            late = f"was not ready within {timeout:g} s: {self._waiting_for}"
            if self._processes:
                raise self._error(self._processes[-1], f"{late}. Its log says: ") from None
            raise explained(late) from None
        for process, log_end in zip(self._processes, log_ends, strict=True):
            process.log_start = log_end

    def _error(self, process: _Process, before: str, ending: str = "") -> RunError:
        """Build an error that says `before`, and quotes the log's fatal line. How the process ended is no cause."""
        line = saying_whose_flag(fatal_line(process.log, process.log_start), self._settings.arm_keys)
        told = line
        if ending:
            told = f"{line}; then {ending}" if states_a_cause(line) else f"{ending}: {line}"
        return explained(f"{before}{told} (log: {process.log})", line, self._settings.uses)

    @property
    def sign_of_life(self) -> str:
        """The last line of the newest process's log, or else what the start is waiting for."""
        line = last_line(self._processes[-1].log) if self._processes else ""
        return f"its log says: {line}" if line else self._waiting_for

    async def _spawn(self, step: Step) -> None:
        settings = self._settings
        program = programs.find(step.argv[0], settings.venv)
        environment = {**settings.environment, **expand(step.env)}
        if program and step.package:
            # vLLM runs ninja by name, from beside itself.
            environment["PATH"] = os.pathsep.join((str(program.parent), environment.get("PATH", os.defpath)))
        log = settings.log_prefix.with_name(f"{settings.log_prefix.name}-{step.name}.log")
        log_start = end_of(log)
        server = await Server.start(
            (str(program or step.argv[0]), *step.argv[1:]),
            environment,
            log,
            grace=settings.grace,
            stop_command=step.stop_command,
            secrets=settings.secrets,
            locks=settings.locks,
        )
        self._processes.append(_Process(step, server, log, log_start))

    async def _until_listening(self, step: Step, port: int) -> None:
        self._waiting_for = f"{step.name} has not opened port {port}"
        while not await _is_open(port):
            await self._pause(_POLL_SECONDS)
        url = f"http://{LOOPBACK}:{port}{step.ready_path}"
        while step.ready_path and (status := await self._status(url)) != 200:
            self._waiting_for = f"{step.name} answers {step.ready_path} with {status or 'nothing'}"
            await self._pause(_POLL_SECONDS)

    async def _status(self, url: str) -> int | None:
        try:
            return await self._client.status(url)
        except TimeoutError:
            return None

    async def _until_answering(self) -> None:
        self._waiting_for = "it has not answered a completion request"
        deadline = running_time() + _REFUSING_FOR
        while not (answer := await self.health.probe(None)).ok:
            self._waiting_for = f"a completion request gives {answer.error}"
            if answer.out_of_quota:
                raise RunError(f"is up, but {self._waiting_for}.")
            if answer.is_temporary:
                deadline = running_time() + _REFUSING_FOR
            if answer.key_refused or running_time() > deadline:
                remedy = "Check api_key_env." if answer.key_refused else "Check its model and its flags."
                raise RunError(f"is up, but {self._waiting_for}. {remedy}")
            await self._pause(max(answer.retry_after or 0, 5 * _POLL_SECONDS))

    async def _pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        await self._require_running("did not start")

    async def _require_running(self, otherwise: str) -> None:
        """Raise RunError if any process has ended. The message starts with `otherwise`."""
        for process in self._processes:
            if process.server.ended.done():
                # The supervisor may still be copying the last lines.
                await asyncio.sleep(0.3)
                raise self._error(process, f"{otherwise}: ", f"{process.step.name} {process.server.ended.result()}")

    async def watch(self) -> NoReturn:
        """Watch the arm, and raise RunError when a process exits, with any code, or when probes fail outright."""
        probes = asyncio.create_task(self.health.watch())
        try:
            endings = [process.server.ended for process in self._processes]
            await asyncio.wait([probes, *endings], return_when=asyncio.FIRST_COMPLETED)
        finally:
            probes.cancel()
        await self._require_running("died")
        dead = f"died: a known-good request gives {probes.result().error}"
        first = next((process for process in self._processes if process.step.port), None)
        if first:
            raise self._error(first, f"{dead}; {first.step.name}'s log says: ")
        raise RunError(dead)

    async def stop(self) -> None:
        self.health.close()
        await asyncio.gather(*(process.server.stop() for process in self._processes))


async def _is_open(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection(LOOPBACK, port)
    except OSError:
        return False
    writer.close()
    return True
