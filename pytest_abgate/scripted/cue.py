"""How the scripted customer tells the scripted agent what to do, so that neither needs any state."""

import json
from dataclasses import asdict, dataclass
from typing import Any

MARK = "[cue] "
TASK_HEADER = "X-Abgate-Task"
"""Names the task to the customer, which cannot tell it from the scenario: telecom has 15 for 114 tasks."""


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Cue:
    """Make these calls, one a turn, and then say this."""

    id: str
    """The task, trial and step. It seeds every draw, so both arms' models slip in the same places."""
    calls: tuple[ToolCall, ...] = ()
    say: str = ""

    def __str__(self) -> str:
        # With "<" escaped, a cue never looks like markup to a template, a tokenizer or a wire check.
        return MARK + json.dumps(asdict(self)).replace("<", r"\u003c")


def last_cue(text: str) -> tuple[Cue | None, str]:
    """The last cue in a prompt, and what follows it."""
    start = text.rfind(MARK + '{"id"')
    if start < 0:
        return None, text
    try:
        fields, end = json.JSONDecoder().raw_decode(text, start + len(MARK))
        return Cue(**{**fields, "calls": tuple(ToolCall(**call) for call in fields["calls"])}), text[end:]
    except (ValueError, TypeError, KeyError):
        return None, text
