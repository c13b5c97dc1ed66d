"""Puts small conversations through a model's chat template, to see how it writes a turn of the assistant."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .cue import ToolCall
from .rendering import render_real

Json = dict[str, Any]
QUESTION, REASONING, TEXT = "probe question", "probe reasoning", "probe text"
CALL = ToolCall("probe_tool", {"probe_key": "probe value", "probe_count": 2})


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
        return message | dict.fromkeys(("reasoning_content", "reasoning", "thinking"), REASONING)

    def call_and_result(self) -> list[Json]:
        result = {"role": "tool", "name": CALL.name, "tool_call_id": self._call(CALL, 0)["id"], "content": "Done."}
        return [self.turn(calls=[CALL]), result]

    def _call(self, call: ToolCall, number: int) -> Json:
        arguments = json.dumps(call.arguments, ensure_ascii=False) if self.style.arguments_as_text else call.arguments
        call_id = f"call{number:05}" if self.style.short_ids else f"functions.{call.name}:{number}"
        return {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
