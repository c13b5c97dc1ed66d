"""A harness in an environment of its own: finding it, its long-lived process, and the player that uses it."""

import asyncio
import contextlib
import hashlib
import importlib.metadata
import itertools
import json
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pytest_abgate.errors import InputError, RunError
from pytest_abgate.host.environment import expand
from pytest_abgate.host.logs import explained, fatal_line
from pytest_abgate.host.server import describe_exit
from pytest_abgate.legs.schema import Leg
from pytest_abgate.suites.protocol import EpisodeRequest, EpisodeResult, HarnessFailed, SharedWorker, UnusableReply
from pytest_abgate.suites.serving import is_own

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_LONGEST_LINE = 256 << 20
_START_SECONDS = 300


def python_of(venv: Path | None) -> Path:
    return venv / "bin" / "python" if venv else Path(sys.executable)


def version_in(venv: Path | None, package: str, remedy: str) -> str:
    """Read a package's version without starting the environment's Python. Raises `InputError` if it is absent."""
    if venv and not python_of(venv).exists():
        raise InputError(f"harness_venv {venv} has no bin/python. {remedy}")
    folders = [str(path) for path in venv.glob("lib*/python*/*-packages")] if venv else sys.path
    for installed in importlib.metadata.distributions(name=package, path=folders):
        return installed.version
    where = f"harness_venv {venv}" if venv else "this Python environment"
    raise InputError(f"{package} is not installed in {where}. {remedy}")


def environment_for(leg: Leg, inherited: Mapping[str, str]) -> dict[str, str]:
    """Build a harness's environment variables: the inherited ones, then ours, then the leg's `harness_env`."""
    # The harnesses open their own UTF-8 files in the locale's encoding.
    ours = {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "PYTHONUTF8": "1"}
    try:
        return {**inherited, **ours, **expand(leg.harness_env)}
    except RunError as error:
        raise InputError(f"harness_{error}") from None


def code_refusal(name: str, sign: str) -> str:
    """The message that refuses a task whose harness may run what the model writes. `sign` says why we think so."""
    return (
        f"{name} may run the model's text as code on this host, since {sign}. "
        "To allow that, set allow_code_execution = true, and run the leg in a container that holds no keys."
    )


def fingerprint(root: Path, files: Iterable[Path]) -> str:
    """Hash the files' contents and their paths under `root`."""
    digest = hashlib.sha256()
    for path in sorted(files):
        digest.update(f"{path.relative_to(root)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:12]


class HarnessProcess:
    """Our end of a suite's worker, which `serving.py` runs in the harness's interpreter.

    The process writes `{}` once it is ready. The kernel kills it when the thread that started it ends.
    """

    def __init__(
        self,
        python: Path,
        worker: Path,
        environment: Mapping[str, str],
        log: Path,
        first: Mapping[str, Any] | None = None,
        shared: SharedWorker | None = None,
    ) -> None:
        """Prepare the process without starting it. Each new process is sent the job `first` before any other."""
        self._argv = [str(python), "-P", str(Path(__file__).with_name("serving.py")), str(worker)]
        if shared and shared.hold:
            self._argv.append(shared.socket)
        self._environment, self._log, self._first, self._shared = environment, log, first, shared
        self._process: asyncio.subprocess.Process | None = None
        self._jobs: asyncio.StreamWriter | None = None
        self._reader: asyncio.Task[None] | None = None
        self._waiting: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self.players: set[object] = set()
        """The players that use this process, and have not stopped yet."""
        self._numbers = itertools.count()
        self._starting = asyncio.Lock()

    async def start(self) -> None:
        """Start the process unless it is running. After a crash, this starts a new process."""
        async with self._starting:
            if self._reader and not self._reader.done():
                return
            answers, self._jobs = await self._attach() or await self._spawn()
            self._reader = asyncio.create_task(self._read(answers))
            if self._first and "error" in (answer := await self._ask(self._first)):
                await self.stop()
                raise RunError(f"the harness failed as it started: {answer['error']}")

    async def _attach(self) -> Streams | None:
        """Connect to the shared worker, or return None if this user has no such worker running."""
        if self._shared and not self._shared.hold:
            with contextlib.suppress(OSError):
                answers, jobs = await asyncio.open_unix_connection(f"\0{self._shared.socket}", limit=_LONGEST_LINE)
                with contextlib.suppress(OSError):
                    async with asyncio.timeout(5):
                        if is_own(jobs.get_extra_info("socket")) and await answers.readline():
                            return answers, jobs
                jobs.close()
        return None

    async def _spawn(self) -> Streams:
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
        assert process.stdin is not None
        try:
            async with asyncio.timeout(_START_SECONDS):
                ending = None if await process.stdout.readline() else describe_exit(await process.wait())
        except TimeoutError:
            ending = f"was not ready within {_START_SECONDS} s"
        if ending:
            line = fatal_line(self._log, log_start)
            raise explained(f"the harness {ending} as it started: {line}", line)
        return process.stdout, process.stdin

    async def ask(self, job: Mapping[str, Any]) -> dict[str, Any]:
        """Send a job and return its answer. If the process dies first, the answer holds only an `error`."""
        await self.start()
        return await self._ask(job)

    async def _ask(self, job: Mapping[str, Any]) -> dict[str, Any]:
        assert self._jobs is not None
        number = next(self._numbers)
        self._waiting[number] = asyncio.Future()
        try:
            self._jobs.write(json.dumps({**job, "id": number}).encode() + b"\n")
            return await self._waiting[number]
        finally:
            del self._waiting[number]

    async def _read(self, answers: asyncio.StreamReader) -> None:
        with contextlib.suppress(ConnectionError):
            while (line := await answers.readline()).endswith(b"\n"):
                answer = json.loads(line)
                if (waiting := self._waiting.get(answer["id"])) and not waiting.done():
                    waiting.set_result(answer)
        ending = f"{describe_exit(await self._process.wait())} (log: {self._log})" if self._process else "is gone"
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_result({"error": f"its process {ending}"})

    async def stop(self) -> None:
        if self._jobs:
            self._jobs.close()
        if process := self._process:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
        if self._reader:
            await self._reader


def ask_once(make: Callable[[Path], HarnessProcess], job: Mapping[str, Any]) -> dict[str, Any]:
    """Start a process, ask it one job and stop it. `make` builds the process, given the path of a log.

    It uses a thread of its own, because pytest's collection may or may not be inside an event loop.
    """

    async def ask(process: HarnessProcess) -> dict[str, Any]:
        try:
            return await process.ask(job)
        except RunError as error:
            return {"error": str(error)}
        finally:
            await process.stop()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, ask(make(Path(folder, "log")))).result()


class ProcessPlayer:
    """A player that sends each episode to a harness process as a job. A subclass implements `job` and `result`."""

    def __init__(self, process: HarnessProcess) -> None:
        self.process = process
        process.players.add(self)

    async def start(self) -> None:
        await self.process.start()

    async def stop(self) -> None:
        """End the process, unless the other arm's player still shares it. A second call does nothing more."""
        self.process.players.discard(self)
        if not self.process.players:
            await self.process.stop()

    async def play(self, episode: EpisodeRequest) -> EpisodeResult:
        answer = await self.process.ask(self.job(episode))
        return failure(answer) if "error" in answer else self.result(episode, answer)

    def job(self, episode: EpisodeRequest) -> Mapping[str, Any]:
        """What the worker needs in order to play this episode."""
        raise NotImplementedError

    def result(self, episode: EpisodeRequest, answer: Mapping[str, Any]) -> EpisodeResult:
        """The ending that the worker's answer means."""
        raise NotImplementedError


def failure(answer: Mapping[str, Any]) -> EpisodeResult:
    """The ending for a worker's answer that holds an `error`. Only a worker that is still alive says `on_reply`."""
    if answer.get("on_reply"):
        return UnusableReply(answer["error"])
    return HarnessFailed(answer["error"], raised="on_reply" in answer)
