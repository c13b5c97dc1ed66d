"""Tells the scripted model a row's answer, since in Gym no simulated user can."""

import json
from collections.abc import Mapping
from typing import Any

from pytest_abgate.scripted.cue import Cue, ToolCall
from pytest_abgate.suites.gym.rollouts import inputs


def with_cue(row: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return the row with a cue for its `expected_answer` and `ground_truth`, where most environments keep answers.

    If the row has neither field, the model just says OK.
    """
    answer = row.get("expected_answer")
    say, wrong = ("OK", "") if answer is None else (f"\\boxed{{{answer}}}", "I do not know.")
    cue = {"role": "user", "content": str(Cue(name, _calls(row.get("ground_truth")), say, wrong=wrong))}
    return {**row, "responses_create_params": {**row["responses_create_params"], "input": [*inputs(row), cue]}}


def _calls(truth: Any) -> tuple[ToolCall, ...]:
    try:
        calls = [(call["name"], call["arguments"]) for call in truth]
        return tuple(
            ToolCall(name, json.loads(arguments) if isinstance(arguments, str) else arguments, earlier)
            for earlier, (name, arguments) in enumerate(calls)
        )
    except (TypeError, KeyError, ValueError):
        return ()
