"""Names the differences between two renderings of one JSON object in a prompt, such as a tool's schema."""

import json
from collections.abc import Iterator
from typing import Any

from pytest_abgate.judge.prompt_pieces import OwnWords
from pytest_abgate.judge.values import describe_change
from pytest_abgate.wire.json_text import loads_clipped

_STYLES = {'": ': "a space after each colon", "\n": "line breaks", "\\u": "escapes for characters"}
"""The ways of writing JSON that renderers differ in, each by the text that shows it."""


def json_changes(before: str, after: str, own: OwnWords) -> Iterator[tuple[str, str]]:
    """Yield the kind and the detail of each difference. There is at least one, if the two texts differ."""
    changes = list(_value_changes(loads_clipped(before), loads_clipped(after), "", own))
    quotes = f"the baseline's engine got {_quote(before)}, and the candidate's {_quote(after)}"
    for sign, style in _STYLES.items():
        if (sign in before) != (sign in after):
            changes.append((f"JSON is written {'with' if sign in after else 'without'} {style}", quotes))
    yield from changes or [("the same JSON is written in another way", quotes)]


def _value_changes(before: Any, after: Any, key: str, own: OwnWords) -> Iterator[tuple[str, str]]:
    if isinstance(before, dict) and isinstance(after, dict):
        yield from _key_changes(before, after, own)
        for name in (name for name in before if name in after):
            yield from _value_changes(before[name], after[name], name, own)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for first, second in zip(before, after, strict=True):
            yield from _value_changes(first, second, key, own)
    elif json.dumps(before) != json.dumps(after):
        detail = f"the baseline's engine got {_entry(key, before)}, and the candidate's {_entry(key, after)}"
        yield f'in JSON, under "{own.masked_key(key)}", {describe_change(before, after)}', detail


def _key_changes(before: dict[str, Any], after: dict[str, Any], own: OwnWords) -> Iterator[tuple[str, str]]:
    for key, value in before.items():
        if key not in after:
            yield (
                f'the JSON key "{own.masked_key(key)}" is missing',
                f"only the baseline's engine got {_entry(key, value)}",
            )
    for key, value in after.items():
        if key not in before:
            yield (
                f'the JSON key "{own.masked_key(key)}" is added',
                f"only the candidate's engine got {_entry(key, value)}",
            )
    first, second = [key for key in before if key in after], [key for key in after if key in before]
    if first != second:
        detail = f"the baseline's engine got {', '.join(first)[:120]}, and the candidate's {', '.join(second)[:120]}"
        yield "the keys of a JSON object come in another order", detail


def _entry(key: str, value: Any) -> str:
    return f"{json.dumps(key, ensure_ascii=False)}: {json.dumps(value, ensure_ascii=False)[:120]}"


def _quote(text: str) -> str:
    return text if len(text) <= 120 else f"{text[:120]}…"
