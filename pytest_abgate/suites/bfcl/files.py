"""Reads the folders that `bfcl generate` and `bfcl evaluate` write. Their `.json` files hold JSON Lines."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pytest_abgate.errors import InputError
from pytest_abgate.files import read_objects
from pytest_abgate.judge.turns import read_turn
from pytest_abgate.records import Call, Exchange, Harness, PairKey, Reply, Turn, Usage
from pytest_abgate.suites.bfcl.data import HARNESS, Json
from pytest_abgate.suites.protocol import Saved, SavedEpisode
from pytest_abgate.tap.endpoint import failure_of

_NAME = re.compile(r"BFCL_v\d+_(\w+)_(result|score)\.json")
_FAILED = "Error during inference"
_STATUS = re.compile(r"Error code: (\d{3})(?: - (.*))?", re.DOTALL)
_OF_BFCL_ITSELF = re.compile("Holdout turn should not have user message")
"""The errors that BFCL raises on an entry's own data, whatever the model."""
_SERVER_IS_DOWN = re.compile(
    r"engine ?(core|dead|loop)|connection (error|refused|reset)|no (healthy|available)", re.IGNORECASE
)
_OTHER_KIND = {"result": "score", "score": "result"}


def failed_checks(verdict: Mapping[str, Any]) -> tuple[str, ...]:
    """Say in one sentence why a checker failed an entry. The multi-turn checker nests its words in `error`."""
    if verdict.get("valid"):
        return ()
    kind, words = verdict.get("error_type"), verdict.get("error")
    if isinstance(words, dict):
        kind, words = words.get("error_type"), words.get("error_message")
    return (f"{kind}: {words[0] if isinstance(words, list) and words else words}"[:400],)


def read(path: Path) -> Saved | None:
    """Read one model's results and scores, given a folder or a file of either, or return None if it holds neither."""
    if not (files := _files_by_kind(path)):
        return None
    episodes: dict[PairKey, SavedEpisode] = {}
    for category in dict.fromkeys(category for category, _ in files):
        if (category, "result") not in files:
            raise InputError(
                f"{files[category, 'score']} lists only the entries that failed, and its result file is missing. "
                "Give the folder that holds both result/ and score/."
            )
        episodes |= _episodes(category, files[category, "result"], files.get((category, "score")))
    return Saved(
        name=path.absolute().name if path.is_dir() else path.stem,
        harness=Harness(name=HARNESS, version="unknown", fingerprint="unknown"),
        tasks=dict.fromkeys(key.task_key for key in episodes),
        trials=1,
        episodes=episodes,
        pools_domains=True,
    )


def _files_by_kind(path: Path) -> dict[tuple[str, str], Path]:
    """Find each category's two files. Beside `result/MODEL`, BFCL keeps `score/MODEL`, and likewise for `result_a`."""
    found: dict[tuple[str, str], Path] = {}
    for file in sorted(path.rglob("BFCL_v*.json")) if path.is_dir() else [path]:
        if named := _NAME.fullmatch(file.name):
            if earlier := found.get((named[1], named[2])):
                raise InputError(f"{path} holds both {earlier} and {file}. Name one model's folder, as in score/MODEL.")
            found[named[1], named[2]] = file
    for (category, kind), file in list(found.items()):
        other, file = _OTHER_KIND[kind], file.absolute()
        name = file.name.replace(f"_{kind}.", f"_{other}.")
        tops = (folder for folder in file.parents if kind in folder.name)
        twins = (top.with_name(top.name.replace(kind, other)) / file.relative_to(top).with_name(name) for top in tops)
        if twin := next((each for each in twins if each.is_file()), None):
            found.setdefault((category, other), twin)
    return found


def _episodes(category: str, result_file: Path, score_file: Path | None) -> dict[PairKey, SavedEpisode]:
    results = [row for _, row in read_objects(result_file)]
    ids = {row["id"] for row in results}
    if not results or len(ids) < len(results):
        raise InputError(f"{result_file} holds no entry, or one entry twice. Run `bfcl generate` again.")
    if score_file is None:
        unscored = SavedEpisode(None, "`bfcl evaluate` has not scored its category")
        return {PairKey(category, row["id"], 0): unscored for row in results}
    counts, *failures = [row for _, row in read_objects(score_file)]
    failed = {row["id"]: row for row in failures}
    if (counts["total_count"], counts["correct_count"]) != (len(ids), len(ids) - len(failed)) or failed.keys() - ids:
        raise InputError(f"{score_file} does not fit {result_file}. Run `bfcl evaluate` again, or copy both whole.")
    return {PairKey(category, row["id"], 0): _episode(row, failed.get(row["id"])) for row in results}


def _episode(row: Json, failure: Json | None) -> SavedEpisode:
    # BFCL scores this text as an answer without a call, which passes an irrelevance entry.
    if isinstance(row["result"], str) and row["result"].startswith(_FAILED):
        return _failed_episode(row["result"])
    is_multi_turn = isinstance(row.get("input_token_count"), list)
    answers = [answer for turn in row["result"] for answer in turn] if is_multi_turn else [row["result"]]
    prompt, completion = (list(_numbers(row.get(f"{side}_token_count"))) for side in ("input", "output"))
    latencies = tuple(_numbers(row.get("latency")))
    return SavedEpisode(
        reward=float(failure is None),
        failed_checks=failed_checks(failure) if failure else (),
        turns=tuple(Turn(reply=_reply(answer)) for answer in answers),
        usage=Usage(calls=len(answers), prompt=int(sum(prompt)) or None, completion=int(sum(completion)) or None),
        seconds=sum(latencies),
        latencies=latencies,
    )


def _failed_episode(message: str) -> SavedEpisode:
    """Blame a failed inference as a live run would. Only a live server's error about the request scores 0."""
    cause, found = message[:200], _STATUS.search(message)
    if found is None:
        return SavedEpisode(None, cause, is_skipped=bool(_OF_BFCL_ITSELF.search(message)))
    status, body = int(found[1]), found[2] or ""
    # OpenAI's client prints the body as a Python literal.
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        body = json.dumps(ast.literal_eval(body))
    if failure_of(status, body) != "request" or status == 404 or _SERVER_IS_DOWN.search(body):
        return SavedEpisode(None, cause)
    exchange = Exchange(party="agent", request="{}", status=status, response=body, error=f"HTTP {status}: {body[:200]}")
    return SavedEpisode(0.0, cause, turns=(read_turn(exchange),))


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, list):
        yield from (number for each in value for number in _numbers(each))
    elif isinstance(value, int | float):
        yield value


def _reply(answer: Any) -> Reply:
    if not isinstance(answer, list):
        return Reply(content=str(answer or "").strip())
    return Reply(calls=tuple(Call(name=name, arguments=text) for call in answer for name, text in call.items()))
