"""A model family: how its models write reasoning and tool calls."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .agent import Output
from .cue import ToolCall


@dataclass(frozen=True)
class Family:
    name: str
    matches: str
    """A regular expression for the model ids of this family."""
    tokens: tuple[str, ...]
    """The markup that its tokenizer keeps whole."""
    calls: Callable[[Sequence[ToolCall]], str]
    after_think: str = ""

    def write(self, output: Output) -> str:
        thought = f"<think>{output.reasoning}{'</think>' * output.closes_think}" if output.reasoning else ""
        calls = self.calls(output.calls) if output.calls else ""
        return thought + self.after_think * bool(thought) + output.text + calls


def bare(value: Any) -> str:
    """A value as the XML-like families write it: text as it is, and everything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
