"""Reads Gym's rows and rollouts, which speak the Responses API."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pytest_abgate.json_text import clipped
from pytest_abgate.judge.catalogue import BUILT_IN_FAULTS
from pytest_abgate.records import Call, Message, Reply, Request, Turn, Usage

Json = Mapping[str, Any]


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text")) for part in content if isinstance(part, dict))
    return "" if content is None else str(content)


def inputs(row: Json) -> list[Json]:
    """Return a row's input as a list of items, even if it is written as plain text."""
    given = row["responses_create_params"]["input"]
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(given)


def asked(row: Json) -> str:
    """The row's messages, without the layout and the defaults that Gym adds."""
    return re.sub(r"\s+", "", "".join(_text(item.get("content")) for item in inputs(row)))


def task_fingerprint(row: Json) -> str:
    """Hash what a row asks, and each of its answers, as separate words. A rollout may lack its row's answers."""
    parts = (asked(row), *(row.get(key) for key in ("expected_answer", "ground_truth")))
    return " ".join(
        "-" if part is None else hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:12]
        for part in parts
    )


def reward_of(rollout: Json) -> tuple[float | None, str | None]:
    """Return the rollout's reward and None, or None and the reason why it has no reward."""
    reward = rollout.get("reward")
    if rollout.get("mask_sample"):
        why = ": ".join(str(rollout[key]) for key in ("failure_kind", "failure_reason") if rollout.get(key))
        return None, f"Gym masked the rollout ({why[:300] or 'it gave no reason'})"
    if isinstance(reward, int | float) and math.isfinite(reward):
        return float(reward), None
    return None, "the rollout has no reward"


def failed_checks(rollout: Json) -> tuple[str, ...]:
    if rollout.get("reward") == 1:
        return ()
    checks = [f"{rollout.get('failure_kind')}: {rollout['failure_reason']}"] if rollout.get("failure_reason") else []
    if "expected_answer" in rollout and "extracted_answer" in rollout:
        expected, given = (json.dumps(rollout[key])[:200] for key in ("expected_answer", "extracted_answer"))
        checks.append(f"ANSWER: expected {expected}, read {given}")
    return tuple(checks)


def innermost(error: str) -> str:
    """Extract the original message from an error. Each of Gym's servers quotes the error of the server behind it."""
    plain = " ".join(re.sub(r"\\+n|\\+", "", error.rpartition("calling an inner server: b")[2]).split())
    return plain.strip("'\"")[:300]


def usage_of(rollout: Json, calls: int) -> Usage:
    usage = (rollout.get("response") or {}).get("usage") or {}
    # Switchyard's translation turns missing usage into 0, and no prompt is empty.
    if not usage.get("input_tokens"):
        return Usage(calls=calls)
    return Usage(calls=calls, prompt=usage["input_tokens"], completion=usage.get("output_tokens"))


def turns_of(rollout: Json) -> tuple[Turn, ...]:
    """Split a rollout into turns. Gym joins all steps into one list, so a turn ends where the environment speaks."""
    response = rollout.get("response") or {}
    history = [_message(item) for item in inputs(rollout)]
    start, turns = 0, []
    # Some agents keep a list of items for each step.
    output = [item for each in response.get("output") or [] for item in (each if isinstance(each, list) else [each])]
    for incoming, items in _steps(output):
        history += map(_message, incoming)
        reply = Reply(
            content="".join(_text(item.get("content")) for item in items if item.get("type") == "message").strip(),
            reasoning="".join(_text(item.get("summary")) for item in items if item.get("type") == "reasoning"),
            calls=tuple(
                Call(name=str(item.get("name")), arguments=clipped(item.get("arguments")), id=item.get("call_id"))
                for item in items
                if item.get("type") == "function_call"
            ),
            finish="length" if response.get("incomplete_details") and items[-1] is output[-1] else None,
        )
        said = tuple(message for message in history[start:] if message.role != "system")
        faults = BUILT_IN_FAULTS.shown_by(Request(tuple(history), tools=None), reply)
        turns.append(Turn(incoming=said, reply=reply, faults=faults, served_by=response.get("model")))
        history.append(Message(role="assistant", content=reply.content, calls=reply.calls))
        start = len(history)
    return tuple(turns)


def _message(item: Json) -> Message:
    if item.get("type") == "function_call_output":
        return Message(role="tool", content=_text(item.get("output")))
    return Message(role=str(item.get("role") or "assistant"), content=_text(item.get("content")))


def _steps(output: list[Json]) -> Iterator[tuple[list[Json], list[Json]]]:
    """Yield, for each step, what the model was told and what it then said."""
    told: list[Json] = []
    said: list[Json] = []
    for item in output:
        by_model = _message(item).role == "assistant"
        if said and not by_model:
            yield told, said
            told, said = [], []
        if by_model:
            said.append(item)
        else:
            told.append(item)
    if said:
        yield told, said
