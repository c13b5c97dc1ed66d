"""Reads one side of a comparison from a file or a folder. Its format is found by its content."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_abgate.comparison.score_files import ScoreFile, read_scores
from pytest_abgate.errors import InputError, counted
from pytest_abgate.files import read_text
from pytest_abgate.json_text import loads
from pytest_abgate.limits import require_playable_size
from pytest_abgate.records import ROLES, Episode, Manifest, Role
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.suites.protocol import Saved, SavedEpisode, Suite
from pytest_abgate.verdict.run_records import RunRecords

_KNOWN = "our runs' folders, the results of τ²-bench, τ-bench, BFCL, Gym and lm-eval, and the nightly's score files"

_SIMULATIONS = "simulations"


@dataclass(frozen=True)
class RunArm:
    """A side that is one arm of a run of ours."""

    folder: RunFolder
    manifest: Manifest
    role: Role | None
    """The arm that the command line named, or None if it named only the run."""

    def saved(self, role: Role) -> Saved:
        """Return this arm's results in the form that other programs' results are read into."""
        if self.manifest.rules.logprobs:
            raise InputError(f"{self.folder.path} has logprobs, which compare only within one run. Use one leg.")
        if role not in self.manifest.roles:
            raise InputError(f"{self.folder.path} has no {role}.")
        if role not in self.manifest.players:
            raise InputError(f"the {role} of {self.folder.path} was only cross-checked, so it has no scores.")
        manifest, user = self.manifest, self.manifest.settings.get("user")
        records = RunRecords.load(self.folder)
        episodes = {key: _saved(each, records) for (arm, key), each in records.episodes.items() if arm == role}
        arm = manifest.arm(role)
        return Saved(
            name=arm.name,
            harness=manifest.harness,
            tasks=dict.fromkeys(key.task_key for key in manifest.pairs),
            trials=manifest.rules.trials,
            episodes=episodes,
            simulator=str(user["model"]) if isinstance(user, dict) else None,
            routed=arm.routes,
            routing=records.routing(role),
            arm=arm,
            dropped=tuple(records.dropped[role]),
            prices=manifest.rules.prices,
            wire_of=functools.partial(records.wire, role),
        )


def _saved(episode: Episode, records: RunRecords) -> SavedEpisode:
    transcript = records.transcript_of(episode)
    return SavedEpisode(
        reward=episode.reward,
        cause=episode.cause,
        failed_checks=episode.failed_checks,
        turns=transcript.turns,
        usage=episode.agent,
        seconds=episode.seconds,
        latencies=episode.latencies,
        repeats=episode.repeats,
        evidence=transcript.evidence,
        damaged=transcript.damaged,
        retries=episode.retries,
        is_skipped=episode.blame == "skipped",
    )


Side = RunArm | Saved | ScoreFile


def read_side(argument: str, suites: Collection[Suite[Any]], notices: list[str]) -> Side:
    """Read the side that an argument names: a run of ours, one of its arms, a result file, or a folder of them."""
    text, _, suffix = argument.rpartition(":")
    role = None if Path(argument).exists() else next((role for role in ROLES if role == suffix), None)
    path = Path(text if role else argument).expanduser()
    is_in_our_run = path.is_file() and path.with_name("manifest.json").exists()
    stands_for_run = is_in_our_run and path.name in ("summary.json", "manifest.json", "episodes.jsonl")
    folder = RunFolder(path.parent if stands_for_run else path)
    if role or folder.manifest_path.exists():
        return RunArm(folder, folder.manifest(), role)

    if path.exists():
        for suite in suites:
            with _reading(path):
                if saved := suite.read_path(path):
                    require_playable_size(len(saved.tasks), saved.trials)
                    return saved
    found: list[tuple[Path, Saved | ScoreFile]] = []
    for file, document in _documents(path):
        if side := _recognise(file, document, suites):
            found.append((file, side))
        elif file != path:
            notices.append(f"{file} is not a result file, and was left out.")
    if not found:
        raise InputError(f"{path} holds no results in a format that we know: {_KNOWN}.")
    joined = found[0][1]
    for file, side in found[1:]:
        joined = _join(joined, side, file)
    return joined


def _recognise(file: Path, document: Any, suites: Collection[Suite[Any]]) -> Saved | ScoreFile | None:
    with _reading(file):
        if scores := read_scores(document):
            return scores
        for suite in suites:
            if saved := suite.read(document):
                require_playable_size(len(saved.tasks), saved.trials)
                return saved
    return None


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    """Turn whatever goes wrong while a result file is read into an `InputError` that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(str(file)) else f"{file}: {error}") from None
    except OSError as error:
        raise InputError(f"{error.filename or file}: cannot be read: {error.strerror}.") from None
    except RecursionError:
        raise InputError(f"{file} is nested too deeply to be a result file.") from None
    except (KeyError, TypeError, AttributeError, ValueError, IndexError, OverflowError) as error:
        what = f"it lacks {error}" if isinstance(error, KeyError) else "a value in it has the wrong type"
        raise InputError(f"{file} looks like a result file, but {what}. Copy the original again.") from None


def _join(first: Saved | ScoreFile, second: Saved | ScoreFile, file: Path) -> Saved:
    if not isinstance(first, Saved) or not isinstance(second, Saved) or first.harness.name != second.harness.name:
        raise InputError(f"{file} does not go with the other files of its folder. Name one file, or move it away.")
    if twice := first.tasks.keys() & second.tasks.keys():
        domain, task = min(twice)
        raise InputError(f"{file} has {domain} task {task}, as another file there does. Keep one run in a folder.")
    if first.trials != second.trials:
        raise InputError(
            f"{file} has {counted(second.trials, 'trial')}, and another file there {first.trials}. Compare each alone."
        )
    return dataclasses.replace(
        first, tasks={**first.tasks, **second.tasks}, episodes={**first.episodes, **second.episodes}
    )


def read_json(path: Path) -> Any:
    """Parse a JSON file, or raise an `InputError` that says what is wrong with it."""
    text = read_text(path).strip()
    if not text:
        raise InputError(f"{path} is empty. Copy the result file again.")
    if (document := loads(text)) is not None:
        return document
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        if text[0] in "[{" and (error.pos == len(text) or "Unterminated" in error.msg or text[-1] not in "]}"):
            raise InputError(f"{path} is cut off at line {error.lineno}. Copy the whole file again.") from None
        raise InputError(f"{path} is not a result file: it is not JSON ({error.msg}, line {error.lineno}).") from None
    except (ValueError, RecursionError):
        pass
    raise InputError(f"{path} is not a result file.")


def _documents(path: Path) -> Iterator[tuple[Path, Any]]:
    """Yield the path and content of a JSON file, or of each JSON file under a folder."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    # macOS and editors leave hidden copies beside the real files.
    found = (each for each in path.rglob("*") if each.suffix.lower() == ".json" and not each.name.startswith("."))
    files = sorted(found) if path.is_dir() else [path]
    for file in files:
        if file == path or not _is_one_simulation(file):
            yield file, _with_simulations(file, read_json(file))


def _is_one_simulation(file: Path) -> bool:
    return file.parent.name == _SIMULATIONS and file.parent.with_name("results.json").exists()


def _with_simulations(file: Path, document: Any) -> Any:
    """Add the simulations to a results.json. τ² 1.0 can keep each one in a file of its own beside it."""
    folder = file.with_name(_SIMULATIONS)
    if file.name == "results.json" and folder.is_dir() and isinstance(document, dict):
        return {**document, _SIMULATIONS: [read_json(each) for each in sorted(folder.glob("*.json"))]}
    return document
