"""Rebuilds a whole chat completion from its stream, as a forgiving client would."""

import functools
from collections.abc import Iterable, Sequence

from pytest_abgate.wire.json_text import Json, loads_clipped
from pytest_abgate.wire.loose import as_table, as_tables, as_text
from pytest_abgate.wire.sse import decode_events, error_event

DONE = "[DONE]"
_TEXTS = ("content", "reasoning", "reasoning_content")


@functools.lru_cache(maxsize=64)
def parsed(body: str) -> tuple[list[str], list[Json]]:
    """A stream's events, and the chunks among them. Both its reply and its contract are read from these."""
    events = [event.data for event in decode_events(body)]
    return events, [as_table(loads_clipped(data)) for data in events if data != DONE]


def completion_of(body: str) -> Json:
    """The completion that a stream adds up to. It is empty if the stream ends in an error."""
    if error_event(body):
        return {}
    _, chunks = parsed(body)
    choices = by_index(choice for chunk in chunks for choice in as_tables(chunk.get("choices")))
    completion = _last_values(chunks)
    return completion | {"choices": [_joined_choice(choices[index]) for index in sorted(choices)]}


def by_index(parts: Iterable[Json]) -> dict[str, list[Json]]:
    """Group the parts of choices or of calls. A part without an index belongs to the first."""
    groups: dict[str, list[Json]] = {}
    for part in parts:
        groups.setdefault(as_text(part.get("index") or 0), []).append(part)
    return groups


def _last_values(parts: Sequence[Json]) -> Json:
    return {key: value for part in parts for key, value in part.items() if value not in (None, "", {})}


def _joined_choice(parts: Sequence[Json]) -> Json:
    deltas = [as_table(part.get("delta")) for part in parts]
    calls = by_index(call for delta in deltas for call in as_tables(delta.get("tool_calls")))
    message = _last_values(deltas) | {key: "".join(as_text(each.get(key)) for each in deltas) or None for key in _TEXTS}
    message["tool_calls"] = [_joined_call(each) for each in calls.values()]
    scores = [each for part in parts for each in as_tables(as_table(part.get("logprobs")).get("content"))]
    choice = {key: value for key, value in _last_values(parts).items() if key != "delta"}
    return choice | {"message": message, "logprobs": {"content": scores} if scores else None}


def _joined_call(parts: Sequence[Json]) -> Json:
    functions = [as_table(part.get("function")) for part in parts]
    return _last_values(parts) | {
        "id": next((part["id"] for part in parts if part.get("id")), None),
        "function": _last_values(functions)
        | {key: "".join(as_text(each.get(key)) for each in functions) for key in ("name", "arguments")},
    }
