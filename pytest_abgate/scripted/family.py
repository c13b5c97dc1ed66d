"""A model family: the ways in which its models write reasoning and tool calls, and its TOML table."""

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .cue import Output, ToolCall
from .rendering import TemplateError, render_own

THINK, END_THINK = "<think>", "</think>"
TAG = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z][A-Z_]+\]")
"""One piece of markup, such as `<tool_call>`, `<|im_end|>` or `[TOOL_CALLS]`."""

Edits = Sequence[Sequence[str]]
"""Pairs of a regular expression and its replacement, which turn a family's usual calls into another spelling."""

_QUOTES = "\"'"


_GAPS_BEFORE_BODY = ("", "\n", "\n\n")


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
        return _what_is_lost(output, body[: min(ends, default=None)])


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _bare(value: Any) -> str:
    """A value as the XML-like families write it: text as it is, and everything else as JSON."""
    return value if isinstance(value, str) else as_json(value)


def family_from(name: str, table: Mapping[str, Any], *, is_built_in: bool = False) -> Family:
    """Build the family. A user's table has been validated by now."""

    def calls(calls: Sequence[ToolCall]) -> str:
        return render_own(table["calls"], {"calls": calls, "bare": _bare})

    def answer(text: str, made: Sequence[ToolCall]) -> str:
        return render_own(table["answer"], {"text": text, "calls": calls(made) if made else ""})

    markup = dict(table.get("markup", {}))
    markup["call_bounds"] = tuple(map(tuple, markup.get("call_bounds", ())))
    return Family(
        name=name,
        matches=table.get("matches", ""),
        tokens=tuple(table.get("tokens", ())),
        calls=calls,
        after_think=table.get("after_think", ""),
        think_in_prompt=table.get("think_in_prompt", False),
        always_thinks=table.get("always_thinks", False),
        markup=Markup(**markup),
        think=tuple(table.get("think", ())),
        answer=answer if table.get("answer") else None,
        ends=tuple(table.get("ends", ())),
        turn_marker=table.get("turn_marker", ""),
        spellings=table.get("spellings", {}),
        slips=table.get("slips", {}),
        json_spellings=table.get("json_spellings", {}),
        origin=None if is_built_in else {"table": table},
    )


def _what_is_lost(output: Output, written: str) -> str | None:
    """Name the part of the output that the written text does not hold, or return None if it holds them all.

    No parser could be blamed for missing that part.
    """
    names = Counter(call.name for call in output.calls)
    if any(written.count(name) < count for name, count in names.items()):
        return "the family writes one call in a turn" if len(output.calls) > 1 else "the family writes no call here"
    if output.text.strip() not in written or output.after.strip() not in written:
        return "the family writes no text beside a call"
    for text in _texts_in([call.arguments for call in output.calls]):
        if not _is_spelt_out(text, written):
            return f"the family cannot spell the value {json.dumps(text[:40], ensure_ascii=False)}"
    return None


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)


def _is_spelt_out(text: str, written: str) -> bool:
    """Whether a value is there, as a literal or as it is. Some templates put quotes around it and escape none."""
    escaped = text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
    literals = [json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text)]
    literals += [quote + escaped.replace(quote, f"\\{quote}") + quote for quote in _QUOTES]
    if any(literal in written for literal in literals):
        return True
    return text in written and not any(f"{quote}{text}{quote}" in written for quote in _QUOTES)


class Draft(NamedTuple):
    """One way of writing an output, without its end token."""

    thought: str
    """The reasoning with its markup, up to the last character of the tag that closes it."""
    rest: str
    reasons: bool


def drafts_under_a_grammar(output: Output, family: Family, prompt: str, *, bare_json: bool) -> Iterator[Draft]:
    """Yield the drafts, the likeliest first. A model reasons if it may, even if it has nothing to think about."""
    is_open = family.opens_reasoning(prompt)
    if output.verbatim is not None or not output.closes_think:
        text = family.write(output, think_is_open=is_open)
        thought, closing, rest = text.partition(family.think[1].strip()) if family.think else ("", "", text)
        yield Draft(thought + closing, rest, reasons=True) if closing else Draft("", text, reasons=True)
        if closing:
            yield Draft(thought + closing, rest.lstrip(), reasons=True)
        return
    bodies = list(dict.fromkeys(_draft_bodies(output, family, bare_json=bare_json)))
    if family.may_reason(prompt):
        thought = family.thought(output.reasoning, think_is_open=is_open).removesuffix(family.after_think)
        for body in bodies:
            yield Draft(thought, family.after_think + body, reasons=True)
            yield from (Draft(thought, gap + body.lstrip("\n"), reasons=True) for gap in _GAPS_BEFORE_BODY)
        if not family.has_think_block and (tags := TAG.findall(family.think[1])):
            # A grammar may start at the first tag that closes the reasoning, and so rule the others out.
            closed = thought.removesuffix(family.think[1]) + tags[0]
            yield from (Draft(closed, body, reasons=True) for body in bodies)
    for body in bodies:
        yield Draft("", body, reasons=False)
        yield from (Draft("", gap + body.lstrip("\n"), reasons=False) for gap in _GAPS_BEFORE_BODY)


def _draft_bodies(output: Output, family: Family, *, bare_json: bool) -> Iterator[str]:
    yield family.body(output)
    if output.edits:
        return
    if not output.calls:
        for edits in family.json_spellings.values():
            yield family.body(dataclasses.replace(output, edits=edits))
        yield output.text
    elif bare_json:
        yield from (family.body(dataclasses.replace(output, edits=edits)) for edits in family.spellings.values())
        # For a forced tool choice, frontends have the model write a list of calls, or one call's arguments.
        listed = [{"name": call.name, "parameters": call.arguments} for call in output.calls]
        for value in (listed, output.calls[0].arguments):
            yield as_json(value)
            yield json.dumps(value, ensure_ascii=False, separators=(",", ":"))
