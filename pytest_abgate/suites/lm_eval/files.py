"""Reads the samples files that lm-eval writes under `--log_samples`."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.files import files_starting, read_objects, read_text
from pytest_abgate.json_text import loads
from pytest_abgate.records import Harness, Message, PairKey, Reply, Turn, Usage
from pytest_abgate.suites.protocol import Saved, SavedEpisode
from pytest_abgate.wire.chat import read_messages

HARNESS = "lm-eval"
_LOWER_IS_BETTER = re.compile(r"\b[wct]er\b|perplexity|bits_per|brier|loss|error|toxic")


def failed_checks(metric: str, score: float, target: Any, answers: Any) -> tuple[str, ...]:
    expected, read = (json.dumps(each, ensure_ascii=False, default=str) for each in (str(target)[-80:], answers))
    return () if score >= 1 else (f"{metric}: the target ends {expected}; read {read[:200]}",)


def read(path: Path) -> Saved | None:
    """Read a samples file or a folder of them, or return None if the path holds no samples."""
    tasks: dict[tuple[str, str], str | None] = {}
    episodes: dict[PairKey, SavedEpisode] = {}
    scored_by: dict[str, str] = {}
    notices: list[str] = []
    for file in files_starting(path, lambda file, line: '"doc_id"' in line and '"doc"' in line):
        named = re.fullmatch(r"samples_(.+)_\d{4}-\d\d-\d\dT[\d.-]+", file.stem)
        domain, rows = named[1] if named else HARNESS, [row for _, row in read_objects(file)]
        if domain in scored_by:
            raise InputError(f"{path} holds more than one samples file of {domain}, such as {file.name}. Name one.")
        # There is a row for each filter. Older versions name neither that nor the metrics.
        reader = rows[0].get("filter", "none")
        metric = _metric(file, domain, rows)
        scored_by[domain] = f"{metric},{reader}"
        for row in rows:
            key = PairKey(domain, str(row["doc_id"]), 0)
            if row.get("filter", "none") == reader and ("filter" in row or key not in episodes):
                if key in episodes:
                    raise InputError(f"{file} holds document {key.task} twice. Keep one run in a file.")
                tasks[key.task_key] = f"{row.get('doc_hash')} {scored_by[domain]}"
                episodes[key] = _episode(row, metric, scored_by[domain])
        notices.append(f"{domain} is scored by {scored_by[domain]}.")
        notices += _only_a_part(file, domain, len({str(row["doc_id"]) for row in rows}))
    if not episodes:
        return None
    return Saved(
        name=path.absolute().name if path.is_dir() else path.absolute().parent.name,
        harness=Harness(name=HARNESS, version="unknown", fingerprint="unknown"),
        tasks=tasks,
        trials=1,
        episodes=episodes,
        by_position=True,
        notices=tuple(notices),
    )


def refuse_results_file(document: Any) -> None:
    """Raise `InputError` for the results file of lm-eval, which its users often take for the thing to compare."""
    if isinstance(document, dict) and {"results", "configs"} <= document.keys():
        raise InputError(
            "this is lm-eval's results file, which holds only means. Give the samples_*.jsonl files, or their folder; "
            "lm-eval writes them with --log_samples."
        )


def _from_results(samples: Path, key: str, task: str) -> Mapping[str, Any]:
    """Look up a task's entry in the results files beside a samples file. The file of the same time comes first."""
    files = sorted(samples.parent.glob("results_*.json"))
    own = [file for file in files if samples.stem.endswith(file.stem.removeprefix("results"))]
    for file in own or files:
        if entry := (loads(read_text(file)) or {}).get(key, {}).get(task):
            return dict(entry)
    return {}


def _only_a_part(file: Path, task: str, documents: int) -> Iterator[str]:
    """Yield a notice if the run scored more documents than its samples file holds."""
    scored = _from_results(file, "n-samples", task).get("effective")
    if isinstance(scored, int) and scored > documents:
        yield f"{file} holds only a part of its run: {documents:,} of the {scored:,} documents of {task}."


def _metric(file: Path, task: str, rows: Sequence[Mapping[str, Any]]) -> str:
    """Choose the first metric that scores each document from 0 to 1, and for which higher is better."""
    directions = _from_results(file, "higher_is_better", task)
    names = rows[0].get("metrics") or [key for key, value in rows[0].items() if isinstance(value, float)]
    for name in names:
        scores = [row[name] for row in rows if row.get(name) is not None]
        shares = all(isinstance(score, int | float) and not (score < 0 or score > 1) for score in scores)
        if shares and directions.get(name, not _LOWER_IS_BETTER.search(name)):
            return str(name)
    raise InputError(f"{file} has no metric that scores each document from 0 up to 1, only: {', '.join(names)}.")


def _episode(row: Mapping[str, Any], metric: str, label: str) -> SavedEpisode:
    score = row.get(metric)
    if not isinstance(score, int | float) or not math.isfinite(score):
        return SavedEpisode(None, f"its row has no number for {metric}")
    checks = failed_checks(label, score, row.get("target"), row.get("filtered_resps"))
    turn = Turn(incoming=_asked(row.get("arguments"))[-1:], reply=Reply(content=str(_first(row["resps"])).strip()))
    return SavedEpisode(float(score), None, checks, (turn,), Usage(calls=1))


def _first(value: Any) -> Any:
    """Return the first plain value inside nested lists and objects."""
    while isinstance(value, list | dict) and value:
        value = next(iter(value.values())) if isinstance(value, dict) else value[0]
    return value


def _asked(arguments: Any) -> tuple[Message, ...]:
    prompt = str(_first(arguments))
    return read_messages(loads(prompt)) or (Message(role="user", content=prompt),)
