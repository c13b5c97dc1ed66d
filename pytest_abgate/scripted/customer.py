"""The scripted user and judge."""

import itertools
import json
from collections.abc import Mapping
from typing import Any

from .cue import Cue, Output, ToolCall

_STOP = "###STOP###"


def user_turn(playbook: Mapping[str, Any], cue_id: str, turns_taken: int) -> Output:
    """Return the user's next output. It makes the task's expected user calls, and cues the agent to make the rest."""
    steps: list[Output | tuple[ToolCall, ...]] = []
    numbers = itertools.count()
    for by_user, group in itertools.groupby(playbook["actions"], key=lambda action: action["by_user"]):
        calls = tuple(ToolCall(action["name"], action["arguments"], next(numbers)) for action in group)
        if by_user:
            steps += [Output(calls=(call,)) for call in calls]
        else:
            steps.append(calls)
    if not steps or isinstance(steps[-1], Output):
        steps.append(())
    if turns_taken >= len(steps):
        return Output(text=f"Thank you. {_STOP}")
    step = steps[turns_taken]
    if isinstance(step, Output):
        return step
    say = " ".join(playbook["say"]) if turns_taken == len(steps) - 1 else ""
    return Output(text=str(Cue(f"{cue_id}/{turns_taken}", step, say)))


def plain_user_turn(playbook: Mapping[str, Any], turns_taken: int) -> Output:
    """Return the user's next output for an agent with real weights, which knows no cues. It takes one action a turn."""
    if turns_taken >= len(playbook["actions"]):
        return Output(text=f"Thank you. {_STOP}" if turns_taken else "Hello. What can you do for me?")
    action = playbook["actions"][turns_taken]
    if action["by_user"]:
        return Output(calls=(ToolCall(action["name"], action["arguments"], turns_taken),))
    arguments = ", ".join(f"{name} {json.dumps(value)}" for name, value in action["arguments"].items())
    return Output(text=f"Please call the tool {action['name']} with {arguments or 'no arguments'}.")


def judge_turn(playbook: Mapping[str, Any]) -> Output:
    """Return a judgement that agrees with every assertion, so that the harness's other checks decide the reward."""
    results = [
        {"expectedOutcome": assertion, "reasoning": "Scripted.", "metExpectation": True}
        for assertion in playbook["assertions"]
    ]
    return Output(text=json.dumps({"results": results}))
