"""Writes a run's folder. Only one process at a time may write it, and all that it writes has its keys masked."""

import asyncio
import contextlib
import fcntl
import hashlib
import io
import lzma
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.errors import InputError
from pytest_abgate.files import write_atomically
from pytest_abgate.records import (
    Charge,
    Ending,
    Episode,
    Exchange,
    Manifest,
    PairCheck,
    Record,
    Replayed,
    RouterCounts,
    Sample,
    Transcript,
    TurnDetail,
    TurnTokens,
)
from pytest_abgate.store import journal
from pytest_abgate.store.folder import SAMPLES, RunFolder
from pytest_abgate.store.journal import encode_tokens
from pytest_abgate.store.secrets import Secrets

RUNS = "abgate-runs"
LATEST = "latest"
_OPEN_FILES = 64
_RESERVE_BYTES = 4 << 20


_GATHER_SECONDS = 0.25


class Attempt(NamedTuple):
    """All that is saved of one attempt at an episode: its result, its model calls, its transcript and its ids."""

    episode: Episode
    wire: Sequence[Exchange]
    transcript: Transcript
    tokens: Sequence[TurnTokens | None] = ()
    """The ids of each request to the arm, where they are recorded."""


def _without_tokens(attempt: Attempt) -> Attempt:
    episode = attempt.episode.model_copy(update={"unrecorded": attempt.episode.agent.calls})
    return attempt._replace(episode=episode, tokens=())


def _create(path: Path) -> io.FileIO:
    try:
        return io.FileIO(path, "w")
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        return io.FileIO(path, "w")


def _write_durably(files: Sequence[tuple[Path, bytes]]) -> None:
    """Write files and sync them. A group is written before any of it is synced, so that it is committed together."""
    for start in range(0, len(files), _OPEN_FILES):
        with contextlib.ExitStack() as stack:
            opened = [(stack.enter_context(_create(path)), data) for path, data in files[start : start + _OPEN_FILES]]
            for file, data in opened:
                journal.write_all(file, data)
                # On Linux, this advice starts the writing, so the syncs below need not wait for each file in turn.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            for file, _ in opened:
                os.fdatasync(file)


def new_folder(parent: Path) -> Path:
    """Create a folder that no other run has, named after the time."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for number in range(1, 1000):
        folder = parent / (stamp if number == 1 else f"{stamp}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"cannot make a folder in {parent}: {error.strerror}. Name one with --leg-dir.") from None
        return folder
    raise InputError(f"cannot make a new folder in {parent}. Name one with --leg-dir.")


def point_latest(parent: Path, run: Path, name: str = LATEST) -> None:
    """Point the `latest` link at this run. It is only a convenience, so a file system without links is no error."""
    with contextlib.suppress(OSError):
        draft = parent / f".{LATEST}-{os.getpid()}"
        draft.symlink_to(run.name if run.parent == parent.resolve() else run)
        draft.replace(parent / name)


class RunWriter(RunFolder):
    """A run's folder that this process has locked, and may write."""

    def __init__(self, path: Path, secrets: Secrets, *, resume: bool) -> None:
        """Lock the folder, and change nothing in it yet."""
        super().__init__(path)
        self.secrets = secrets
        self._appending = threading.Lock()
        self._reserve = path / ".reserve"
        try:
            if resume:
                self.manifest()
            path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError as error:
            raise InputError(f"cannot use {path} as the run's folder: {error.strerror}.") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise InputError(f"another run is writing {path}. Wait for it, or name another --leg-dir.") from None
        if not resume and (self.manifest_path.exists() or self.episodes_path.exists()):
            self.close()
            raise InputError(f"{path} already holds a run. Finish it with --leg-resume, or name another --leg-dir.")

    def begin(self, manifest: Manifest) -> None:
        """Start a sitting: write the manifest, tidy up after the sitting before, and reserve room for the reports."""
        self.secrets = self.secrets.sparing(manifest.identifiers)
        try:
            self.logs.mkdir(exist_ok=True)
            self.write_manifest(manifest)
            self.ending_path.unlink(missing_ok=True)
            for path in (self.episodes_path, self.replays_path, self.router_path, self.checks_path, self.charges_path):
                journal.mend(path)
            self.episodes_path.touch()
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}. Name another --leg-dir.") from None
        # Room for the reports, should the disk fill up.
        with contextlib.suppress(OSError), self._reserve.open("wb") as reserve:
            os.posix_fallocate(reserve.fileno(), 0, _RESERVE_BYTES)

    def free_reserve(self) -> None:
        """Give back the disk space that `begin` reserved for the reports."""
        self._reserve.unlink(missing_ok=True)

    def write_manifest(self, manifest: Manifest) -> None:
        self.write_record(self.manifest_path, manifest)

    def add_episodes(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Save these attempts, and return them as they were saved.

        The journal's lines are written last, so every episode that it names is whole.
        """
        attempts, files = self._add_tokens(attempts), []
        for episode, wire, transcript, _ in attempts:
            lines = "\n".join(map(self.secrets.masked_json, wire)).encode()
            # Each request repeats the one before, which gzip's window is too small to see.
            window = {"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": min(max(len(lines), 4096), 1 << 18)}
            files.append((self.wire_path(episode), lzma.compress(lines, filters=[window])))
            files.append((self.transcript_path(episode), self.secrets.masked_json(transcript).encode()))
        _write_durably(files)
        self.add_to_journal([attempt.episode for attempt in attempts])
        return attempts

    def _add_tokens(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Save the attempts' token ids. If that fails, the episodes say so, and keep their scores."""
        recorded = [each for each in attempts if each.tokens]
        try:
            _write_durably([(self.tokens_path(each.episode), encode_tokens(each.tokens)) for each in recorded])
        except OSError:
            return [_without_tokens(each) if each.tokens else each for each in attempts]
        return list(attempts)

    def add_model_files(self, files: Mapping[str, bytes]) -> str:
        """Keep a model's small files, and return their folder's name. Arms that have the same files share it."""
        digest = hashlib.sha256()
        for name, data in sorted(files.items()):
            digest.update(name.encode() + hashlib.sha256(data).digest())
        folder = self.models / digest.hexdigest()[:12]
        for name, data in files.items():
            if not (folder / name).exists():
                write_atomically(folder / name, data)
        return folder.name

    def add_check(self, check: PairCheck, details: Sequence[TurnDetail]) -> None:
        """Save a pair's cross-check, which replaces any earlier one."""
        if details:
            lines = "".join(f"{self.secrets.masked_json(each)}\n" for each in details)
            write_atomically(self.details_path(check.key), lines.encode())
        # A check that a power cut loses is simply made again.
        journal.append(self.checks_path, self.secrets.masked_json(check), durably=False)

    def add_to_journal(self, episodes: Sequence[Episode]) -> None:
        """Add only the episodes' lines. A line replaces any earlier line of the same attempt."""
        if episodes:
            self._append(self.episodes_path, *episodes)

    def write_samples(self, samples: list[Sample]) -> None:
        write_atomically(self.samples_path, SAMPLES.dump_json(samples))

    def add_replay(self, replayed: Replayed) -> None:
        self._append(self.replays_path, replayed)

    def add_router_counts(self, router_counts: RouterCounts) -> None:
        self._append(self.router_path, router_counts)

    def add_charge(self, charge: Charge) -> None:
        """Add a charge without waiting for the disk, since the tap's own thread does so after every paid call."""
        journal.append(self.charges_path, charge.model_dump_json(), durably=False)

    def discard_replay(self) -> None:
        self.replays_path.unlink(missing_ok=True)
        self.samples_path.unlink(missing_ok=True)

    def write_ending(self, ending: Ending) -> None:
        self.write_record(self.ending_path, ending)

    def write_record(self, path: Path, record: Record) -> None:
        """Replace a JSON file in one step."""
        write_atomically(path, f"{self.secrets.masked_json(record, indent=1)}\n".encode(errors="replace"))

    def write(self, path: Path, text: str) -> None:
        """Replace a file in one step, with every key in the text masked."""
        write_atomically(path, self.secrets.redact(text).encode(errors="replace"))

    def _append(self, path: Path, *records: Record) -> None:
        with self._appending:
            journal.append(path, "\n".join(map(self.secrets.masked_json, records)))

    def close(self) -> None:
        os.close(self._lock)


class EpisodeSaver:
    """A queue that writes finished episodes to the run's folder in batches, on another thread.

    Episodes that end close together share one change of thread and one commit.
    """

    def __init__(self, writer: RunWriter, saved: Callable[[Attempt], None]) -> None:
        """Create the queue. `saved` is called with each attempt that reaches the disk, even if its caller is gone."""
        self._writer, self._saved = writer, saved
        self._batch: list[Callable[[], Attempt]] = []
        self._hurry = asyncio.Event()
        self._next: asyncio.Task[list[Attempt]] | None = None
        self._unfinished: set[asyncio.Task[list[Attempt]]] = set()

    async def save(self, make: Callable[[], Attempt], *, at_once: bool) -> Attempt:
        """Save the attempt that `make` builds, and return it once it is on disk.

        `make` runs off the event loop too, since reading a long wire would hold up the tap. With `at_once`, the batch
        is written without waiting for more attempts.
        """
        place = len(self._batch)
        self._batch.append(make)
        if self._next is None:
            self._hurry.clear()
            task = asyncio.create_task(self._gather())
            self._unfinished.add(task)
            task.add_done_callback(self._unfinished.discard)
            self._next = task
        if at_once:
            self._hurry.set()
        return (await asyncio.shield(self._next))[place]

    async def flush(self) -> None:
        """Write the waiting attempts now, and wait for every batch. Errors are left to the callers of `save`."""
        self._hurry.set()
        await asyncio.gather(*map(asyncio.shield, self._unfinished), return_exceptions=True)

    async def _gather(self) -> list[Attempt]:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._hurry.wait(), _GATHER_SECONDS)
        batch, self._batch, self._next = self._batch, [], None
        attempts = await asyncio.to_thread(self._write, batch)
        for attempt in attempts:
            self._saved(attempt)
        return attempts

    def _write(self, batch: list[Callable[[], Attempt]]) -> list[Attempt]:
        return self._writer.add_episodes([make() for make in batch])
