"""Reads a run's folder. This is the one place that knows its layout."""

import json
import lzma
import os
from pathlib import Path

from pydantic import TypeAdapter

from pytest_abgate.errors import InputError
from pytest_abgate.limits import MOST_TRIALS
from pytest_abgate.records import (
    FORMAT,
    Charge,
    Ending,
    Episode,
    Exchange,
    Job,
    Manifest,
    PairCheck,
    PairKey,
    Replayed,
    Role,
    RouterCounts,
    Routing,
    Sample,
    Transcript,
    TurnDetail,
    TurnTokens,
    slug,
)
from pytest_abgate.store import journal
from pytest_abgate.store.journal import decode_tokens

SAMPLES = TypeAdapter(list[Sample])


class RunFolder:
    """A run's folder: the paths of its files, and a reader for each of them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest_path = path / "manifest.json"
        self.episodes_path = path / "episodes.jsonl"
        self.samples_path = path / "replay-sample.json"
        self.replays_path = path / "replay.jsonl"
        self.router_path = path / "router.jsonl"
        self.charges_path = path / "charges.jsonl"
        self.checks_path = path / "cross-check.jsonl"
        self.models = path / "model"
        self.ending_path = path / "ending.json"
        self.job_path = path / "job.json"
        self.logs = path / "logs"
        self.job_log = self.logs / "pytest.log"

    def wire_path(self, episode: Episode) -> Path:
        return self._episode_file("wire", episode, "jsonl.xz")

    def transcript_path(self, episode: Episode) -> Path:
        return self._episode_file("transcripts", episode, "json")

    def tokens_path(self, episode: Episode) -> Path:
        return self._episode_file("tokens", episode, "jsonl.xz")

    def details_path(self, key: PairKey) -> Path:
        return self.path / f"cross-check/{slug(key.domain)}/{key.name}.jsonl"

    def _episode_file(self, part: str, episode: Episode, suffix: str) -> Path:
        attempt = f".attempt{episode.attempt}" if episode.attempt > 1 else ""
        return self.path / f"{part}/{episode.arm}/{slug(episode.domain)}/{episode.key.name}{attempt}.{suffix}"

    def manifest(self) -> Manifest:
        try:
            data = json.loads(self.manifest_path.read_bytes())
            written = data["format"]
            if written <= FORMAT:
                manifest = Manifest.model_validate(data)
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{self.path} holds no run: it has no manifest.json.") from None
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            raise InputError(f"{self.manifest_path} is damaged, or is not one of ours.") from None
        if written > FORMAT:
            raise InputError(
                f"{self.path} has format {written}, and this release reads {FORMAT}. Upgrade pytest-abgate."
            )
        if manifest.rules.trials > max(MOST_TRIALS, len(manifest.whole)):
            raise InputError(f"{self.manifest_path} is damaged: it claims {manifest.rules.trials:,} trials.")
        return manifest

    def episodes(self) -> dict[tuple[Role, PairKey], Episode]:
        """Read each episode's last attempt, by arm and pair."""
        return {(row.arm, row.key): row for row in self.attempts()}

    def attempts(self) -> list[Episode]:
        """Read every attempt at every episode, in the order in which they were played."""
        rows = journal.read(self.episodes_path, Episode)
        return list({(row.arm, row.key, row.attempt): row for row in rows}.values())

    def wire(self, episode: Episode) -> list[Exchange] | None:
        """Read every model call of this attempt, as the tap recorded it. None if the file is missing or damaged."""
        try:
            lines = lzma.decompress(self.wire_path(episode).read_bytes()).splitlines()
            return [Exchange.model_validate_json(line) for line in lines]
        except (OSError, ValueError, lzma.LZMAError):
            return None

    def transcript(self, episode: Episode) -> Transcript:
        """Read the turns of this attempt. If the file is missing or damaged, the result is empty and says so."""
        try:
            return Transcript.model_validate_json(self.transcript_path(episode).read_bytes())
        except (OSError, ValueError):
            return Transcript(damaged=True)

    def tokens(self, episode: Episode) -> list[TurnTokens | None] | None:
        """Read the token ids of each of this attempt's requests to the arm. None if the file is missing or damaged."""
        try:
            return decode_tokens(self.tokens_path(episode).read_bytes())
        except (OSError, ValueError):
            return None

    def checks(self) -> dict[PairKey, PairCheck]:
        """Read each pair's latest cross-check."""
        return {row.key: row for row in journal.read(self.checks_path, PairCheck)}

    def details(self, key: PairKey) -> list[TurnDetail]:
        """Read a pair's turns whose replies differ. The list is empty if their file is missing or damaged."""
        try:
            return journal.read(self.details_path(key), TurnDetail)
        except (OSError, InputError):
            return []

    def samples(self) -> list[Sample] | None:
        """Read the requests chosen for the replay. This is None until the baseline has finished and they are drawn."""
        try:
            return SAMPLES.validate_json(self.samples_path.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            raise InputError(f"{self.samples_path} is damaged. Delete it and replay.jsonl, and resume.") from None

    def replays(self) -> dict[tuple[Role, Sample], Replayed]:
        return {(row.arm, row.sample): row for row in journal.read(self.replays_path, Replayed)}

    def router_counts(self) -> dict[tuple[Role, str], Routing]:
        """Read each router's latest counts, by arm and sitting."""
        return {(row.arm, row.sitting): row.routing for row in journal.read(self.router_path, RouterCounts)}

    def charges(self) -> list[Charge]:
        return journal.read(self.charges_path, Charge)

    def job(self) -> Job | None:
        """Read the note that a sweep left here, or return None if there is no readable note."""
        try:
            return Job.model_validate_json(self.job_path.read_bytes())
        except (OSError, ValueError):
            return None

    def ending(self) -> Ending | None:
        """Read why the run stopped early, or return None if the folder does not say."""
        try:
            return Ending.model_validate_json(self.ending_path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None


def find_runs(root: Path) -> list[RunFolder]:
    """Find the runs in `root` or below it. Links are not followed, so `latest` does not count twice."""
    found = []
    for path, folders, files in os.walk(root):
        if {"episodes.jsonl", "job.json"} & set(files) or {"summary.json", "summary.md"} <= set(files):
            found.append(RunFolder(Path(path)))
            folders.clear()
        folders[:] = sorted(name for name in folders if not name.startswith("."))
    return found
