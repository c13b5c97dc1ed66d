"""Lists the lines of the user's files as tasks, and sends each one's request to a real arm."""

import errno
import glob
import hashlib
import io
import itertools
import json
import os
import re
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ValidationInfo, model_validator

from pytest_abgate.errors import InputError, counted, suggest
from pytest_abgate.files import read_lines
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Leg
from pytest_abgate.limits import MOST_PAIRS, REQUEST_CHARACTERS, REQUESTS_FILE_BYTES
from pytest_abgate.records import Harness, PairKey
from pytest_abgate.scripted.cue import Cue, Output, last_cue
from pytest_abgate.suites.protocol import (
    Catalog,
    EpisodeRequest,
    EpisodeResult,
    HarnessFailed,
    Kinds,
    Player,
    PlayerContext,
    Scored,
    Suite,
    Task,
)
from pytest_abgate.suites.requests.lines import UnusableLineError, read_line
from pytest_abgate.wire import WIRES

if TYPE_CHECKING:
    import aiohttp


class RequestsLeg(Leg):
    """A leg of the requests suite. Each of its files is a domain."""

    only_locate = ("requests",)

    requests: v.Locations
    max_unscored: v.Share = 0.02

    @model_validator(mode="before")
    @classmethod
    def _each_line_once(cls, table: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if table.get("baseline") is None:
            raise InputError('the requests suite needs a baseline. With no other build, write { kind = "scripted" }.')
        patterns = v.commas(table.get("requests"))
        if not patterns or not isinstance(patterns, list) or not all(isinstance(each, str) for each in patterns):
            raise InputError("requests has to name a JSON Lines file, or a list of files or patterns.")
        files = list(dict.fromkeys(file for each in patterns for file in _matching(v.located(each, info))))
        # A cap in the file's defaults is meant for benchmarks, and would leave most lines out without a word.
        fixed = {"tasks": 0, "trials": 1, "replay_turns": 0, "stop_early": False, "min_score": None}
        return {"domains": list(_by_domain(map(Path, files)))} | table | fixed | {"requests": files}


def _matching(pattern: str) -> list[str]:
    if not (found := [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))):
        raise InputError(f"requests names {pattern}, and there is no such file.")
    return found


def _by_domain(files: Iterable[Path]) -> dict[str, Path]:
    """Name each file by its stem. A name that is taken gets a number."""
    named: dict[str, Path] = {}
    for file in files:
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", file.stem)[:34].strip("-") or "file"
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        named[next(name for name in names if name not in named)] = file
    return named


class Spool:
    """The requests that are to be sent. They are in a file without a name, so that a large log takes no memory."""

    def __init__(self) -> None:
        self.descriptor, name = tempfile.mkstemp()
        os.unlink(name)
        weakref.finalize(self, os.close, self.descriptor)
        self._size = 0

    def add(self, api: str, meaning: str, body: str) -> "Line":
        data = f"{api}\n{meaning}\n{body}".encode()
        if os.write(self.descriptor, data) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._size += len(data)
        return Line(self, self._size - len(data), len(data))


class Line(NamedTuple):
    """The data of a task: the place of its request in the spool."""

    spool: Spool
    start: int
    size: int

    def read(self) -> tuple[str, str, Output | None]:
        """Return the request's API and its body, and what the model meant in the logged response."""
        api, meaning, body = os.pread(self.spool.descriptor, self.size, self.start).decode().split("\n")
        cue, _ = last_cue(meaning)
        return api, body, cue.output if cue else None


class _Listing:
    """The tasks of the files that have been read so far. Of equal requests, only the first becomes a task."""

    def __init__(self, leg: RequestsLeg) -> None:
        self.tasks: dict[str, list[Task]] = {}
        self.fingerprints: dict[str, str] = {}
        self.unusable: dict[PairKey, str] = {}
        self.repeats = 0
        self._leg, self._spool, self._seen = leg, Spool(), set[bytes]()

    def add_file(self, domain: str, file: Path) -> None:
        tasks, fingerprint = self.tasks.setdefault(domain, []), hashlib.sha256()
        for number, text in read_lines(file, most_bytes=REQUESTS_FILE_BYTES, longest=REQUEST_CHARACTERS):
            try:
                digest, line = self._spooled(text)
            except UnusableLineError as error:
                digest, line = b"", None
                self.unusable[PairKey(domain, f"line-{number}", 0)] = f"line {number} of {file.name} {error}"
            if line or not digest:
                tasks.append(Task(domain, f"line-{number}", data=line))
                fingerprint.update(b"%d %b" % (number, digest))
            if len(self._seen) + len(self.unusable) > MOST_PAIRS:
                raise InputError(f"{file} brings the requests over the limit of {MOST_PAIRS:,}. Take a sample.")
        self.fingerprints[domain] = fingerprint.hexdigest()[:12]

    def _spooled(self, text: str) -> tuple[bytes, Line | None]:
        """Return a request's hash, and its place. That is None if an earlier line has the same request."""
        wire, body, meaning = read_line(text)
        body["model"] = self._leg.candidate.model
        # Real arms write their own replies.
        cue = str(Cue("logged", output=meaning)) if meaning and self._leg.scripted else ""
        # The order of keys within a field is kept, since it shows in the prompt.
        digest = hashlib.sha256(json.dumps([wire.name, cue, sorted(body.items())]).encode()).digest()[:12]
        if digest in self._seen:
            self.repeats += 1
            return digest, None
        self._seen.add(digest)
        try:
            return digest, self._spool.add(wire.name, cue, json.dumps(body))
        except OSError as error:
            raise InputError(f"the requests do not fit in {tempfile.gettempdir()}: {error}. Set TMPDIR.") from None


class RequestPlayer:
    """Sends each request to one arm, through the tap. The reward only says that the arm answered."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None

    async def start(self) -> None:
        import aiohttp

        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())

    async def stop(self) -> None:
        if self._session:
            await self._session.close()

    async def play(self, episode: EpisodeRequest) -> EpisodeResult:
        assert self._session is not None
        api, body, _ = episode.task.data.read()
        url, headers = f"{episode.urls['agent']}/{WIRES[api].path}", {"Content-Type": "application/json"}
        data = io.BytesIO(WIRES[api].for_model(body, episode.models["agent"]).encode())
        async with self._session.post(url, data=data, headers=headers) as response:
            await response.read()
        return Scored(1.0) if response.status == 200 else HarnessFailed(f"the status was {response.status}")


class RequestsSuite(Suite[RequestsLeg]):
    """The suite in which each of the user's own requests is one test."""

    name = "requests"
    keys = RequestsLeg
    sends_requests = True
    own_keys = ("domains", "tasks", "checks", "max_unscored")

    def fitted(self, leg: RequestsLeg, kinds: Kinds, *, scripted: bool) -> tuple[RequestsLeg, Kinds]:
        is_scripted = scripted or any(kind.always_scripted for kind in kinds.values())
        return leg.model_copy(update={"scripted": is_scripted}), kinds

    def catalog(self, leg: RequestsLeg) -> Catalog:
        files, listing = _by_domain(leg.requests), _Listing(leg)
        for domain in leg.domains:
            if domain not in files:
                raise InputError(f'domain "{domain}" is none of the files in requests. {suggest(domain, files)}')
            listing.add_file(domain, files[domain])
        if not any(task.data for tasks in listing.tasks.values() for task in tasks):
            first = next(iter(listing.unusable.values()), "the files are empty")
            raise InputError(f"no request can be used: {first}. Each line has to hold one whole request.")
        notice = f"{counted(listing.repeats, 'line')} repeated an earlier request, and did not become a test."
        return Catalog(
            harness=Harness(name="requests", version="1", fingerprint="1"),
            tasks={domain: tasks for domain, tasks in listing.tasks.items() if tasks},
            fingerprints=listing.fingerprints,
            notices=(notice,) if listing.repeats else (),
            unusable=listing.unusable,
        )

    def player(self, leg: RequestsLeg, context: PlayerContext) -> Player:
        return RequestPlayer()
