"""A model family: how its models write reasoning and tool calls."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .cue import Output, ToolCall

THINK, END_THINK = "<think>", "</think>"


class Markup(NamedTuple):
    """How to recognise a family's markup where a frontend has left it in a reply. All are regular expressions."""

    call: str = ""
    """Any piece of a call."""
    whole_call: str = ""
    """A call from its start to its end."""
    call_opening: str = ""
    """The tag that opens a call, in a family that also writes a closing one."""
    reasoning: str = "</?think>"
    end_token: str = ""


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
    markup: Markup = field(default_factory=Markup)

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
