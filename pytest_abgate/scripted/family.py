"""A model family: how its models write reasoning and tool calls."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .cue import Output, ToolCall

THINK, END_THINK = "<think>", "</think>"


class Markup(NamedTuple):
    """Regular expressions that find a family's markup where a frontend has left it in a reply."""

    call: str = ""
    """Any piece of a call."""
    call_bounds: tuple[tuple[str, str], ...] = ()
    """The plain texts with which a whole call starts and ends. These are no regular expressions."""
    call_opening: str = ""
    """The tag that opens a call, in a family that also writes a closing one."""
    reasoning: str = "</?think>"
    end_token: str = ""


@dataclass(frozen=True)
class Family:
    """The models that write reasoning and tool calls in the same markup."""

    name: str
    matches: str
    """A regular expression for the model ids of this family."""
    tokens: tuple[str, ...]
    """The markup that its tokenizer keeps whole."""
    calls: Callable[[Sequence[ToolCall]], str]
    """Writes tool calls in the family's markup."""
    after_think: str = ""
    think_in_prompt: bool = False
    """Whether the family's chat template opens the reasoning, so that its parsers expect no opening tag."""
    markup: Markup = field(default_factory=Markup)

    def write(self, output: Output, *, think_is_open: bool = False) -> str:
        """Write an output in the family's markup. `think_is_open` says that the prompt has opened the reasoning."""
        if output.verbatim is not None:
            return THINK + output.verbatim if output.starts_in_reasoning and not think_is_open else output.verbatim
        thought = ""
        if output.reasoning or think_is_open:
            opening = "" if think_is_open else THINK
            closing = END_THINK if output.closes_think else ""
            thought = opening + output.reasoning + closing + self.after_think
        return thought + output.text + (self.calls(output.calls) if output.calls else "") + output.after

    def can_write(self, output: Output) -> bool:
        """Whether the family's markup can express this output."""
        return True


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def bare(value: Any) -> str:
    """A value as the XML-like families write it: text as it is, and everything else as JSON."""
    return value if isinstance(value, str) else as_json(value)
