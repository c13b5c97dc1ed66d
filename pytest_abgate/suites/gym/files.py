"""Reads Gym's saved runs and bare rollout files, with Switchyard's stats where they lie beside them."""

import dataclasses
import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytest_abgate.errors import InputError, counted
from pytest_abgate.files import files_starting, read_objects, read_text
from pytest_abgate.json_text import loads
from pytest_abgate.records import Harness, PairKey, Routing
from pytest_abgate.stacks.switchyard import routing_of
from pytest_abgate.suites.gym import rollouts
from pytest_abgate.suites.protocol import Saved, SavedEpisode

Json = Mapping[str, Any]
_UNINDEXED = "Rollouts without indices that ask the same count as trials of one task, as far as all tasks have them."
HARNESS = "nemo-gym"
_PLANNED, _FAILED = "_materialized_inputs", "_failures"


def read(path: Path) -> Saved | None:
    """Read a rollout file or a folder of them, or return None if the path holds no rollouts."""
    files = files_starting(path, _holds_rollouts)
    if not files:
        return None
    if len({file.parent for file in files}) > 1:
        raise InputError(f"{path} holds several Gym runs, such as {files[0]} and {files[-1]}. Name one.")
    tasks: dict[tuple[str, str], str | None] = {}
    episodes: dict[PairKey, SavedEpisode] = {}
    names: Counter[str] = Counter()
    notices: list[str] = []
    for file in files:
        # An agent's name differs between arms, so it cannot name the domain.
        names += _read_file(file, file.stem if len(files) > 1 else "gym", tasks, episodes, notices)
    models = {turn.served_by for episode in episodes.values() for turn in episode.turns}
    condition = _document(files[0].with_name("switchyard-condition.json"))
    if any((key.trial or "-" in key.task) and not key.task.isdigit() for key in episodes):
        notices.append(_UNINDEXED)
    return Saved(
        name=str(condition.get("route") or next(iter(names), None) or files[0].stem),
        harness=Harness(name=HARNESS, version="unknown", fingerprint="unknown"),
        tasks=tasks,
        trials=max(key.trial for key in episodes) + 1,
        episodes=episodes,
        # Several models mean a router, whose classifier no rollout shows.
        routed=bool(condition) or files[0].with_name("switchyard-stats.json").exists() or len(models) > 1,
        routing=_routing(files[0].with_name("switchyard-stats.json")),
        by_position=True,
        notices=tuple(notices),
    )


def _holds_rollouts(file: Path, start: str) -> bool:
    if file.stem.endswith((_PLANNED, _FAILED)):
        return False
    # A run in which every rollout failed has an empty file.
    return '"responses_create_params"' in start or (not start and _beside(file, _PLANNED).exists())


def _beside(file: Path, part: str) -> Path:
    return file.with_name(f"{file.stem}{part}{file.suffix}")


def _document(path: Path) -> Json:
    if not path.exists():
        return {}
    if not isinstance(document := loads(read_text(path)), dict):
        raise InputError(f"{path} is not a JSON object. Copy the original again, or move it away.")
    return document


def _routing(path: Path) -> Routing | None:
    document = _document(path)
    # Those of an attached proxy cover its whole life, and all its clients.
    if not document or document.get("mode") == "attached":
        return None
    return routing_of(document.get("stats", document), None)


def _keyed(file: Path, domain: str) -> list[tuple[PairKey, Json]]:
    """Give each row its key. Older files are unsorted and lack indices, so a task is known by what it asks."""
    rows = []
    for number, row in read_objects(file) if file.exists() else []:
        try:
            task = str(row["_ng_task_index"]) if "_ng_task_index" in row else rollouts.task_fingerprint(row).split()[0]
            rows.append((task, int(row["_ng_rollout_index"]) if "_ng_rollout_index" in row else None, row))
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InputError(f"{file}: line {number} is not one of Gym's rollouts.") from None
    # Gym repeats every task equally often, so a question that comes more often than that stands for several tasks.
    trials = math.gcd(*Counter(task for task, _, row in rows if "_ng_task_index" not in row).values())
    seen: Counter[str] = Counter()
    keyed: list[tuple[PairKey, Json]] = []
    for task, index, row in rows:
        copy, trial = (0, seen[task]) if "_ng_task_index" in row else divmod(seen[task], trials)
        seen[task] += 1
        keyed.append((PairKey(domain, f"{task}-{copy + 1}" if copy else task, trial if index is None else index), row))
    return keyed


def _read_file(
    file: Path,
    domain: str,
    tasks: dict[tuple[str, str], str | None],
    episodes: dict[PairKey, SavedEpisode],
    notices: list[str],
) -> Counter[str]:
    """Add one file's results to `tasks`, `episodes` and `notices`, and count the names of its agents."""
    planned = dict(sorted(_keyed(_beside(file, _PLANNED), domain), key=lambda item: _order(item[0])))
    tasks |= {key.task_key: rollouts.task_fingerprint(row) for key, row in planned.items()}
    episodes |= dict.fromkeys(planned, SavedEpisode(None, "the rollout is missing: it was planned, but not saved"))
    failures = dict(_keyed(_beside(file, _FAILED), domain))
    # Gym appends to this file, so it can hold failures of an earlier, larger run.
    if stale := [key for key in failures if planned and key not in planned]:
        notices.append(
            f"Left out: {counted(len(stale), 'failure')} in {_beside(file, _FAILED).name}, outside the plan."
        )
    for key in stale:
        del failures[key]
    for key, row in failures.items():
        why = row.get("_ng_failure_response_body") or row.get("_ng_failure_message") or row.get("_ng_failure_class")
        tasks.setdefault(key.task_key, None)
        episodes[key] = SavedEpisode(None, f"the rollout failed: {rollouts.innermost(str(why))}")
    saved = sorted(_keyed(file, domain), key=lambda item: _order(item[0]))
    counts = Counter(key for key, _ in saved)
    for key, row in saved:
        tasks[key.task_key] = tasks.get(key.task_key) or rollouts.task_fingerprint(row)
        episodes[key] = _episode(row)
        if counts[key] > 1:
            mismatch = "it was saved more than once"
        elif planned and key not in planned:
            mismatch = "it was not planned"
        # An environment may add its first observation to what was planned.
        elif planned and rollouts.asked(planned[key]) not in rollouts.asked(row):
            mismatch = "its input is not the planned one"
        else:
            continue
        episodes[key] = dataclasses.replace(episodes[key], reward=None, cause=f"the rollout is mismatched: {mismatch}")
    return Counter(str(row["agent_ref"]["name"]) for _, row in saved if (row.get("agent_ref") or {}).get("name"))


def _order(key: PairKey) -> tuple[int, str, int]:
    return len(key.task), key.task, key.trial


def _episode(row: Json) -> SavedEpisode:
    turns, calls = rollouts.turns_of(row), (row.get("ng_model_call_capture") or {}).get("calls") or ()
    timed = [call for call in calls if call.get("started_at") and call.get("completed_at")]
    return SavedEpisode(
        *rollouts.reward_of(row),
        rollouts.failed_checks(row),
        turns,
        usage=rollouts.usage_of(row, len(turns)),
        seconds=((row.get("ng_perf") or {}).get("total_latency_ms") or 0) / 1000,
        latencies=tuple(call["completed_at"] - call["started_at"] for call in timed),
    )
