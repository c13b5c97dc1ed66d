"""Compares two answers field by field. Every field counts, unless it is on one of the lists at the top of this file.

docs/reference/verdict.md has the same lists, under "What does not count".
"""

import itertools
import json
from collections.abc import Collection, Iterator
from typing import Any

from pytest_abgate.json_text import Json, as_table, as_text, loads
from pytest_abgate.judge.arguments import typed
from pytest_abgate.judge.fault_type import FaultType
from pytest_abgate.records import Fault

REPLY_DIFFERS = FaultType(
    "reply_differs",
    meaning="The frontends' answers to the same output differ in a field, and neither is plainly wrong",
    advice="how the candidate writes its replies",
    decides=False,
)
_GENERATED = ("id", "call_id", "signature", "system_fingerprint", "created", "created_at", "completed_at")
"""Ids and timestamps. Only whether they are there counts."""
_CACHE_HITS = ("cached_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_A_STACK_S_OWN = (
    *("system_fingerprint", "service_tier", "metadata", "matched_stop", "bytes"),
    *("prompt_tokens_details", "completion_tokens_details", "reasoning_tokens"),
)
"""The optional fields that each stack fills in its own way, or not at all."""
_TEXTS = ("content", "reasoning", "text", "thinking")
_OF_THE_MODEL = ("arguments", "input", "partial_json")
"""The fields whose contents are the model's, so that none of these lists applies within them."""
_EMPTY: tuple[object, ...] = (None, "", [], {})


def without_generated(value: Any) -> Any:
    """Take out of an answer what differs between any two: ids, timestamps, cache hits, and null against empty."""
    if isinstance(value, list):
        return [without_generated(each) for each in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, given in value.items():
        each = without_generated(given) if isinstance(given, list | dict) and key not in _OF_THE_MODEL else given
        if each not in _EMPTY and key not in _CACHE_HITS:
            kept[key] = f"(some {type(each).__name__})" if key in _GENERATED else each
    return kept


def without_style(value: Any, key: str = "") -> Any:
    """Also take out what differs between two stacks that mean the same: their own fields, and their spacing."""
    if key in _OF_THE_MODEL:
        parsed = loads(value) if isinstance(value, str) else value
        return typed(value if parsed is None else parsed)
    if isinstance(value, list):
        return [without_style(each, key) for each in value if not _is_a_blank_message(each)]
    if not isinstance(value, dict):
        return value.strip() if key in _TEXTS and isinstance(value, str) else value
    kept: Json = {}
    for given, each in value.items():
        # vLLM's `stop_reason` in a choice is SGLang's `matched_stop`. In Messages, the name has another meaning.
        if given in _A_STACK_S_OWN or (given, key) in (("stop_reason", "choices"), ("index", "tool_calls")):
            continue
        name = "reasoning" if given == "reasoning_content" else given
        plain = without_style(each, name)
        if plain not in _EMPTY:
            kept[given if kept.get(name, plain) != plain else name] = plain
    return kept


def _is_a_blank_message(item: Any) -> bool:
    """In Responses and Messages, the space around a text can stand in an item of its own."""
    table = as_table(item)
    return table.get("type") in ("message", "text") and not as_text(table.get("content") or table.get("text")).strip()


def field_changes(baseline: Json, candidate: Json, covered: Collection[str] = ()) -> Iterator[Fault]:
    """Yield a finding for each field that differs. A field whose name is `covered` has a finding already."""
    for path, was, now in _changes(baseline, candidate, (), covered):
        how = "is added" if was is None else "is missing" if now is None else "differs"
        first, second = (
            "absent" if each is None else json.dumps(each, ensure_ascii=False)[:120] for each in (was, now)
        )
        name = ".".join(path)
        detail = f"{name} is {second}, not {first}"
        yield Fault(name=REPLY_DIFFERS.name, kind=f"the field {name} {how}", detail=detail, part="fields")


def _changes(
    was: Any, now: Any, path: tuple[str, ...], covered: Collection[str]
) -> Iterator[tuple[tuple[str, ...], Any, Any]]:
    if isinstance(was, dict) and isinstance(now, dict):
        for key in {**was, **now}:
            if key not in covered:
                yield from _changes(was.get(key), now.get(key), (*path, key), covered)
    elif isinstance(was, list) and isinstance(now, list):
        for first, second in itertools.zip_longest(was, now):
            yield from _changes(first, second, path, covered)
    elif was != now or isinstance(was, bool) != isinstance(now, bool):
        yield path, was, now
