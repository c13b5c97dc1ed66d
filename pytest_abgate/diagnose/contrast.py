"""The faults that show only beside another reply to the same request.

Two replies may differ because the model chose differently, which is nobody's fault. So each rule here needs a
frontend's signature, and reads the same with the arms swapped.
"""

import html
import itertools
import json
from collections.abc import Iterator
from typing import Any

from pytest_abgate.diagnose.chat import arguments_of, loads
from pytest_abgate.diagnose.checks import excerpt
from pytest_abgate.records import Call, Fault, Reply, Turn

_TELLING_REASONING = 20
"""Characters. Shorter reasoning could turn up in the content by chance."""


def _plain(value: Any) -> Any:
    """2.0 as 2, so that what is left to differ is what a tool would notice."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def typed(value: Any) -> str:
    """Equal for equal values, whatever their key order. Unlike ==, it tells true from 1."""
    return json.dumps(_plain(value), sort_keys=True, ensure_ascii=False)


def call_meanings(calls: tuple[Call, ...]) -> list[tuple[str, str]]:
    return [(call.name, typed(call.arguments if (given := arguments_of(call)) is None else given)) for call in calls]


def same_reply(first: Reply, second: Reply) -> bool:
    return first.content == second.content and call_meanings(first.calls) == call_meanings(second.calls)


def _mangled(value: Any, original: Any) -> bool:
    """Whether a parser could have made `value` out of `original`: by guessing a type, trimming or decoding."""
    if not isinstance(original, str) or value == original:
        return False
    if isinstance(value, str):
        return value in (original.strip(), original.strip("\n"), html.unescape(original), loads(original))
    text = original.strip()
    if value is None:
        return text.lower() in ("null", "none")
    spelling = (text.lstrip("0") or "0") if text.isdigit() else text.lower() if text.isalpha() else text
    return typed(loads(spelling)) == typed(value)


def _alterations(value: Any, original: Any, place: str) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(original, dict):
        for key in (key for key in value if key in original):
            yield from _alterations(value[key], original[key], f"{place}.{key}")
    elif isinstance(value, list) and isinstance(original, list):
        for index, (ours, theirs) in enumerate(zip(value, original, strict=False)):
            yield from _alterations(ours, theirs, f"{place}[{index}]")
    elif _mangled(value, original):
        yield f"{place} came back as {typed(value)[:80]}, not {typed(original)[:80]}"


def _altered(reply: Reply, beside: Reply) -> str | None:
    for ours, theirs in zip(reply.calls, beside.calls, strict=False):
        if ours.name == theirs.name:
            for found in _alterations(arguments_of(ours), arguments_of(theirs), ours.name):
                return found
    return None


def _lost(reply: Reply, beside: Reply) -> str | None:
    # As many tokens were generated, so the model most likely wrote the same, yet calls are missing.
    generated_alike = reply.completion_tokens is not None and reply.completion_tokens == beside.completion_tokens
    # A call that the other arm merely doubled is not one that this arm lost.
    if generated_alike and len(reply.calls) < len(set(call_meanings(beside.calls))) and reply.finish != "length":
        return f"{len(reply.calls)} call(s), where the same {reply.completion_tokens} tokens gave {len(beside.calls)}"
    return None


def _leaked(reply: Reply, beside: Reply) -> str | None:
    thought = beside.reasoning
    if len(thought) >= _TELLING_REASONING and thought in reply.content and thought not in beside.content:
        return f"the content holds what should be reasoning: {excerpt(thought)}"
    return None


_RULES = {
    # Each fault, its rule, and the reply's own faults that already say the same more exactly.
    "altered_value": (_altered, ("schema_mismatch",)),
    "lost_call": (_lost, ("call_in_reasoning", "markup_in_content", "empty_reply", "finish_mismatch", "bad_arguments")),
    "reasoning_in_content": (_leaked, ()),
}


def contrast(turn: Turn, beside: Turn) -> tuple[Fault, ...]:
    """The turn's own faults, and those that it shows beside the other. A faulty reply is no yardstick."""
    if not turn.reply or not beside.reply or beside.faults:
        return turn.faults
    known = {fault.name for fault in turn.faults}
    found = [
        Fault(name=name, detail=seen)
        for name, (rule, covered_by) in _RULES.items()
        if not known & {name, *covered_by} and (seen := rule(turn.reply, beside.reply))
    ]
    return (*turn.faults, *found)


def prompt_gap(baseline: Reply | None, candidate: Reply | None) -> int | None:
    """How many more prompt tokens the candidate counted for the same request. None where either did not say."""
    if not baseline or not candidate or baseline.prompt_tokens is None or candidate.prompt_tokens is None:
        return None
    return candidate.prompt_tokens - baseline.prompt_tokens


def prompt_drift(baseline: Turn, candidate: Turn) -> Fault | None:
    """For the same request: from the prompts themselves where both are known, and otherwise from their lengths."""
    if baseline.prompt is None or candidate.prompt is None:
        gap = prompt_gap(baseline.reply, candidate.reply)
        return Fault(name="prompt_drift", detail=f"{gap:+} prompt tokens for the same first request") if gap else None
    if baseline.prompt == candidate.prompt:
        return None
    start = max(len(list(itertools.takewhile(bool, map(str.__eq__, baseline.prompt, candidate.prompt)))) - 20, 0)
    ours, theirs = (excerpt(prompt, start, 80) for prompt in (baseline.prompt, candidate.prompt))
    detail = f"the baseline's engine got {ours}, and the candidate's {theirs}"
    return Fault(name="prompt_drift", detail=detail, kind="the prompts differ")
