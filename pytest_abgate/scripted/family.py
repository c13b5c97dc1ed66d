"""A model family: how its models write reasoning and tool calls."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .cue import Output, ToolCall
from .losses import what_is_lost
from .rendering import TemplateError

THINK, END_THINK = "<think>", "</think>"
TAG = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z][A-Z_]+\]")
"""One piece of markup, such as `<tool_call>`, `<|im_end|>` or `[TOOL_CALLS]`."""

Edits = Sequence[Sequence[str]]
"""Pairs of a regular expression and its replacement, which turn a family's usual calls into another spelling."""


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
    value: str = ""
    """One argument between tags, with the groups `key` and `value`, in a family that writes no JSON."""


@dataclass(frozen=True, eq=False)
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
    always_thinks: bool = False
    """Whether the family's chat template has no switch for thinking."""
    markup: Markup = field(default_factory=Markup)
    think: tuple[str, ...] = (THINK, END_THINK)
    """The texts that open and close the reasoning. A family that does not reason has none."""
    switch: str = ""
    """A tag that the prompt holds only while thinking is on, in a family whose prompts end alike either way."""
    answer: Callable[[str, Sequence[ToolCall]], str] | None = None
    """Writes a text and calls together, where that is more than the one followed by the other."""
    ends: tuple[str, ...] = ()
    """The tokens that end a turn after a text and after calls. Without any, the tokenizer's own end token does."""
    prompt_tokens: tuple[str, ...] = ()
    """The special tokens that only its prompts hold."""
    turn_marker: str = ""
    """What opens each of the assistant's turns, in a family whose frontends render prompts without a template."""
    spellings: Mapping[str, Edits] = field(default_factory=dict)
    """The other ways of writing calls that the format allows, by name."""
    slips: Mapping[str, Edits] = field(default_factory=dict)
    """The mistakes that its models are known to make in calls, by name."""
    json_spellings: Mapping[str, Edits] = field(default_factory=dict)
    """The other ways of writing a text that is JSON, one of which a grammar may demand."""
    origin: Mapping[str, Any] | None = None
    """What another process needs to build this family again. A built-in family needs only its name."""

    @property
    def has_think_block(self) -> bool:
        """Whether a single tag closes the reasoning. In other families the reasoning is a message of its own."""
        return bool(self.think) and len(TAG.findall(self.think[1])) == 1

    def opens_reasoning(self, prompt: str) -> bool:
        """Whether this prompt ends inside the reasoning."""
        return bool(self.think) and prompt.rstrip().endswith(self.think[0].strip())

    def may_reason(self, prompt: str) -> bool:
        """Whether the model can reason after this prompt. It cannot once thinking is switched off."""
        is_closed = self.has_think_block and prompt.rstrip().endswith(self.think[1].strip())
        return bool(self.think) and not is_closed and self.switch in prompt

    def thought(self, reasoning: str, *, think_is_open: bool = False, closes: bool = True) -> str:
        """Write the reasoning with its markup."""
        opening = "" if think_is_open else self.think[0]
        closing = self.think[1] if closes or not self.has_think_block else ""
        return opening + reasoning + closing + self.after_think

    def body(self, output: Output) -> str:
        """Write what follows the reasoning: the text, the calls and what comes after them."""
        if output.between and self.think:
            first, rest = output.calls[:1], output.calls[1:]
            text = self._answer(output.text, first) + self.thought(output.between) + self._answer("", rest)
        else:
            text = self._answer(output.text, output.calls)
        for pattern, replacement in output.edits:
            text = re.sub(pattern, replacement, text)
        return text + output.after

    def _answer(self, text: str, calls: Sequence[ToolCall]) -> str:
        if self.answer:
            return self.answer(text, calls)
        return text + self.calls(calls) if calls else text

    def write(self, output: Output, *, think_is_open: bool = False) -> str:
        """Write an output in the family's markup. `think_is_open` says that the prompt has opened the reasoning."""
        if output.verbatim is not None:
            return self._fitted(output.verbatim, output, think_is_open=think_is_open)
        if self.think and (output.reasoning or think_is_open):
            thought = self.thought(output.reasoning, think_is_open=think_is_open, closes=output.closes_think)
            return thought + self.body(output)
        return self.body(output)

    def _fitted(self, verbatim: str, output: Output, *, think_is_open: bool) -> str:
        """Make a verbatim output go on from the prompt that the engine got, which may have opened the reasoning."""
        if not self.has_think_block:
            return verbatim
        opening, closing = (tag.strip() for tag in self.think)
        if not think_is_open:
            return opening + verbatim if output.starts_in_reasoning else verbatim
        if output.starts_in_reasoning:
            return verbatim
        if output.reasoning or closing in verbatim or verbatim.startswith(opening):
            return verbatim.removeprefix(opening)
        return self.thought("", think_is_open=True) + verbatim

    def can_write(self, output: Output) -> bool:
        """Whether the family's markup can express this output."""
        return self.obstacle_to(output) is None

    def obstacle_to(self, output: Output) -> str | None:
        """Say why the family's markup cannot express this output, or return None if it can."""
        if output.verbatim is not None:
            return None
        if (output.between or not output.closes_think) and not self.has_think_block:
            return "the family has no think block"
        try:
            body = self.body(output)
        except TemplateError as error:
            return f"the template refuses this turn: {error}"
        ends = [body.index(end) for end in self.ends if end in body]
        return what_is_lost(output, body[: min(ends, default=None)])


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def bare(value: Any) -> str:
    """A value as the XML-like families write it: text as it is, and everything else as JSON."""
    return value if isinstance(value, str) else as_json(value)
