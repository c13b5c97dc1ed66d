"""A model family: how its models write reasoning and tool calls."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .cue import Output, ToolCall

THINK, END_THINK = "<think>", "</think>"


@dataclass(frozen=True)
class Family:
    name: str
    matches: str
    """A regular expression for the model ids of this family."""
    tokens: tuple[str, ...]
    """The markup that its tokenizer keeps whole."""
    calls: Callable[[Sequence[ToolCall]], str]
    after_think: str = ""
    think_in_prompt: bool = False
    """Its chat template opens the reasoning, so its parsers expect no opening tag."""

    def write(self, output: Output, *, think_is_open: bool = False) -> str:
        if output.verbatim is not None:
            return output.verbatim
        thought = ""
        if output.reasoning or think_is_open:
            thought = (
                THINK * (not think_is_open) + output.reasoning + END_THINK * output.closes_think + self.after_think
            )
        return thought + output.text + (self.calls(output.calls) if output.calls else "") + output.after

    def can_write(self, output: Output) -> bool:
        return True


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def bare(value: Any) -> str:
    """A value as the XML-like families write it: text as it is, and everything else as JSON."""
    return value if isinstance(value, str) else as_json(value)
