"""Derives a family from a model's chat template, by putting small conversations through it.

A template writes an earlier turn of the assistant as the model wrote it. So we render a question with and without an
answer, and take apart what the answer adds.
"""

import dataclasses
import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .cue import ToolCall
from .families import FAMILIES, HARMONY
from .family import TAG, Family
from .rendering import TemplateError, render_real

Json = dict[str, Any]
QUESTION, _REASONING, TEXT = "probe question", "probe reasoning", "probe text"
CALL = ToolCall("probe_tool", {"probe_key": "probe value", "probe_count": 2})

DERIVED = "derived-"
"""How the name of a derived family starts, unless it writes the calls of a built-in family."""
_SPECIAL = re.compile(r"<[|｜][^<>\s]+>|<[^<>\s]+[|｜]>")
_INSIDE_A_TAG = re.compile(r"(?<=<)｜\w+｜(?!>)")


class Style(NamedTuple):
    """The form in which a template wants an assistant's message with calls. Templates disagree on each of these."""

    no_content: str | None = None
    arguments_as_text: bool = False
    short_ids: bool = False
    """Whether ids have nine characters, as Mistral's templates demand. Kimi's write the id in place of the name."""


@dataclass(frozen=True)
class Probe:
    """One chat template, with the names of its special tokens and the style that it takes."""

    template: str
    variables: Mapping[str, str]
    style: Style

    def render(self, messages: Sequence[Json] = (), *, ask: bool = False, thinking: bool = True) -> str:
        """Render the probe's question and these messages. With `ask`, the text ends by opening the assistant's turn."""
        parameters = {"type": "object", "properties": {"probe_key": {"type": "string", "description": "A key."}}}
        tool = {"type": "function", "function": {"name": CALL.name, "description": "A tool.", "parameters": parameters}}
        switches = {"enable_thinking": thinking, "thinking": thinking}
        variables = {**self.variables, **switches, "tools": [tool], "add_generation_prompt": ask}
        return render_real(self.template, [{"role": "user", "content": QUESTION}, *messages], variables)

    def after_question(self, messages: Sequence[Json] = (), *, ask: bool = False, thinking: bool = True) -> str:
        return self.render(messages, ask=ask, thinking=thinking).partition(QUESTION)[2]

    def turn(self, text: str = "", calls: Sequence[ToolCall] = ()) -> Json:
        """A message of the assistant, with its reasoning under each name that templates read."""
        message: Json = {"role": "assistant", "content": text or self.style.no_content}
        if calls:
            message["tool_calls"] = [self._call(call, call.earlier + index) for index, call in enumerate(calls)]
        return message | dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _REASONING)

    def call_and_result(self) -> list[Json]:
        result = {"role": "tool", "name": CALL.name, "tool_call_id": self._call(CALL, 0)["id"], "content": "Done."}
        return [self.turn(calls=[CALL]), result]

    def _call(self, call: ToolCall, number: int) -> Json:
        arguments = json.dumps(call.arguments, ensure_ascii=False) if self.style.arguments_as_text else call.arguments
        call_id = f"call{number:05}" if self.style.short_ids else f"functions.{call.name}:{number}"
        return {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


class NotDerivableError(Exception):
    """A template does not show how its model writes calls. The message gives the reason."""


class NoToolTurnsError(NotDerivableError):
    """A template refuses a call, or leaves it out."""


class _Frame(NamedTuple):
    """What a template writes around the assistant's text and calls."""

    head: str
    """All that lies between the question and the model's reasoning."""
    think: tuple[str, ...] = ()

    def body_of(self, turn: str) -> str:
        """Take the head and the reasoning off a rendered turn."""
        if not turn.startswith(self.head):
            raise TemplateError("its prompt is not the start of a rendered turn")
        rest = turn.removeprefix(self.head)
        if not self.think:
            return rest
        opening, closing = (re.escape(each.strip()) for each in self.think)
        return re.sub(rf"\A\s*({opening})?\s*({_REASONING})?\s*{closing}", "", rest)


def derive(template: str, variables: Mapping[str, str]) -> Family:
    """Derive the family. `variables` name the tokenizer's special tokens, such as `eos_token`."""
    probe = _probe_that_renders_calls(template, variables)
    try:
        return _named(_family(probe))
    except TemplateError as error:
        raise NotDerivableError(f"it cannot be taken apart: {error}") from None


def _probe_that_renders_calls(template: str, variables: Mapping[str, str]) -> Probe:
    try:
        Probe(template, variables, Style()).render(ask=True)
    except TemplateError as error:
        raise NotDerivableError(f"it cannot render a question with a tool on offer: {error}") from None
    outcomes = []
    for short_ids, as_text, no_content in itertools.product((False, True), (False, True), (None, "")):
        probe = Probe(template, variables, Style(no_content, as_text, short_ids))
        try:
            turn = probe.after_question([probe.turn(calls=[CALL])])
        except TemplateError as error:
            outcomes.append(f"it refuses a turn with a call: {error}")
            continue
        # A template that does not expect null prints it.
        if CALL.name in turn and CALL.arguments["probe_key"] in turn and "None" not in turn:
            return probe
        outcomes.insert(0, "it does not render tool calls")
    raise NoToolTurnsError(outcomes[0])


def _frame(probe: Probe) -> _Frame:
    prompt, turn = probe.after_question(ask=True), probe.after_question([probe.turn(calls=[CALL])])
    before, has_reasoning, after = turn.partition(_REASONING)
    closing = re.match(rf"\s*({TAG.pattern})", after)
    if has_reasoning and closing and TAG.search(before):
        model_opens = before.startswith(prompt) and TAG.search(before, len(prompt))
        start = len(prompt) if model_opens else list(TAG.finditer(before))[-1].start()
        head = before[:start]
        # Where the reasoning is a message of its own, the model also writes the header of the next message.
        headers = [head[tag.start() :] for tag in TAG.finditer(head)]
        header = next((each for each in headers if after.startswith(each, closing.end())), "")
        return _Frame(head, (before[start:], closing[0] + header))
    # Some templates drop the reasoning of earlier turns, and yet their prompt opens it.
    opened = re.search(r"<(\w+)>\s*\Z", prompt)
    if opened and f"</{opened[1]}>" in probe.template and f"<{opened[1]}>" not in turn:
        return _Frame(prompt[: opened.start()], (opened[0], f"</{opened[1]}>"))
    return _Frame(prompt)


def _ends(probe: Probe, text_body: str, call_body: str) -> tuple[str, str]:
    """Find the tokens that end a text and a call. In some templates that is the start of the next message."""
    if closing := text_body.partition(TEXT)[2].strip():
        after_text = [closing, *TAG.findall(closing)][-1]
        if call_body.rstrip().endswith(after_text):
            return after_text, after_text
        after_call = [after_text, *TAG.findall(call_body)][-1]
        if probe.after_question([probe.turn(calls=[CALL, CALL])]).count(after_call) > 1:
            raise TemplateError("it leaves a turn with one call without its end token")
        return after_text, after_call
    talk = probe.after_question([probe.turn(TEXT), {"role": "user", "content": "Go on."}]).partition(TEXT)[2]
    result = probe.after_question(probe.call_and_result()).rpartition(call_body.strip())[2]
    after_text, after_call = (TAG.search(each) for each in (talk, result))
    if not after_text or not after_call:
        raise TemplateError("no token ends a turn")
    return after_text[0], after_call[0]


def _family(probe: Probe) -> Family:
    frame = _frame(probe)

    def rendered(text: str, calls: Sequence[ToolCall]) -> str:
        return frame.body_of(probe.after_question([probe.turn(text, calls)]))

    text_body, call_body = rendered(TEXT, ()), rendered("", [CALL])
    if TEXT not in text_body:
        raise TemplateError("it does not render the assistant's text")
    ends = _ends(probe, text_body, call_body)
    after_think = ""
    if frame.think:
        common = os.path.commonprefix([text_body, call_body])  # noqa: RUF071 (these are texts, not paths)
        after_think = common[: len(common) - len(common.lstrip("\n"))]

    def trimmed(body: str, end: str) -> str:
        return body.removeprefix(after_think).rstrip().removesuffix(end)

    def answer(text: str, calls: Sequence[ToolCall]) -> str:
        if calls:
            return trimmed(rendered(text, calls), ends[1])
        return trimmed(text_body, ends[0]).replace(TEXT, text)

    tokens = [each for each in _tokens("".join([*frame.think, text_body, call_body])) if each not in ends]
    prompt, without_thinking = (probe.render(ask=True, thinking=each) for each in (True, False))
    special = _SPECIAL.findall(prompt + _after_a_result(probe))
    in_prompts = [*special, *TAG.findall(frame.head), *probe.variables.values()]
    switches = [tag for tag in _SPECIAL.findall(prompt) if tag not in without_thinking and tag not in tokens]
    return Family(
        name="",
        matches="",
        tokens=tuple(dict.fromkeys(tokens)),
        calls=lambda calls: answer("", calls),
        after_think=after_think,
        think=frame.think,
        switch=switches[0] if switches else "",
        answer=answer,
        ends=ends,
        prompt_tokens=tuple(each for each in dict.fromkeys(in_prompts) if each not in (*tokens, *ends)),
        origin={"template": probe.template, "variables": dict(probe.variables)},
    )


def _after_a_result(probe: Probe) -> str:
    """Render a tool's result. Some parsers look up the tokens that only such a message holds."""
    try:
        return probe.after_question(probe.call_and_result(), ask=True)
    except TemplateError:
        return ""


def _tokens(written: str) -> Iterator[str]:
    """Yield the markup that a tokenizer would keep whole. A tag with a name in it is text, as is its closing tag."""
    yield from _INSIDE_A_TAG.findall(written)
    for tag in TAG.findall(written):
        is_opened = not tag.startswith("</") or tag.replace("/", "", 1) in written
        if "probe" not in tag and is_opened and not _INSIDE_A_TAG.search(tag):
            yield tag


def _named(family: Family) -> Family:
    """Name a family after the built-in one that writes the same calls, so that users' `families` keys still match."""
    if family.think == HARMONY.think:
        return HARMONY
    sample = family.calls([CALL]).strip()
    for known in FAMILIES.values():
        theirs = known.calls([CALL]).strip()
        if theirs == sample:
            return dataclasses.replace(family, name=known.name, spellings=known.spellings, slips=known.slips)
        if "".join(theirs.split()) == "".join(sample.split()):
            return dataclasses.replace(family, name=known.name)
    return dataclasses.replace(family, name=DERIVED + hashlib.sha256(sample.encode()).hexdigest()[:6])
