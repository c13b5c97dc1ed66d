"""How a request tells the scripted agent what to write, so that the agent needs no state."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

MARK = "[cue] "
TASK_HEADER = "X-Abgate-Task"
"""The header that tells the scripted user its task. The scenario cannot, as telecom has 15 for 114 tasks."""


@dataclass(frozen=True)
class ToolCall:
    """A call of a tool that the scripted model makes."""

    name: str
    arguments: dict[str, Any]
    earlier: int = 0
    """The number of calls before it in the conversation, which some families write into its id."""

    def __post_init__(self) -> None:
        if not isinstance(self.arguments, dict):
            raise TypeError(f"a ToolCall's arguments have to be a dict, and not {self.arguments!r:.60}")


@dataclass(frozen=True)
class Output:
    """What the model means, before any family's markup."""

    reasoning: str = ""
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    closes_think: bool = True
    after: str = ""
    """Text that follows the calls."""
    verbatim: str | None = None
    """The exact text to write, for a case that spells out its own markup."""
    starts_in_reasoning: bool = False
    """Whether `verbatim` lacks the tag that opens the reasoning, because a prompt held that."""
    between: str = ""
    """Reasoning that follows the first call."""
    edits: Sequence[Sequence[str]] = ()
    """Regular expressions with their replacements, which respell the text and the calls."""
    end: str = ""
    """The token that ends the output, where that is not the usual one."""

    def until(self, stops: Sequence[str]) -> "Output":
        """The part that comes before the first stop string in the reasoning or the text."""
        if found := [self.reasoning.index(stop) for stop in stops if stop in self.reasoning]:
            return Output(reasoning=self.reasoning[: min(found)])
        if found := [self.text.index(stop) for stop in stops if stop in self.text]:
            return Output(reasoning=self.reasoning, text=self.text[: min(found)])
        return self


@dataclass(frozen=True)
class Cue:
    """An instruction in a prompt, which tells the agent to make `calls`, one in each turn, and then to say `say`."""

    id: str
    """The task, trial and step. It seeds every draw, so both arms' models slip in the same places."""
    calls: tuple[ToolCall, ...] = ()
    say: str = ""
    output: Output | None = None
    """An exact output to write, in place of `calls` and `say`."""
    chunk: int = 1
    """The number of tokens that the engine writes in each step."""
    wrong: str = ""
    """What to say in place of `say` when the model makes a mistake."""
    recall: bool = False
    """Whether to answer with the prompt and the output of the last cue with this id, which no frontend shows."""
    first_chunk: int = 0
    """The number of tokens in the engine's first step, where that is not `chunk`."""
    bare_json: bool = True
    """Whether a grammar may have the calls written as bare JSON, as frontends do for a forced tool choice."""
    together: bool = False
    """Whether to make all the calls in one turn."""

    def __post_init__(self) -> None:
        if not isinstance(self.calls, tuple | list):
            raise TypeError("a Cue's calls have to be a tuple. Write a single call as (call,)")

    def __str__(self) -> str:
        # With "<" escaped, a cue never looks like markup to a template, a tokenizer or a wire check.
        return MARK + json.dumps(self, default=_without_defaults).replace("<", r"\u003c")


def _without_defaults(value: Any) -> dict[str, Any]:
    fields = {field.name: field.default for field in dataclasses.fields(value)}
    # A call keeps all its fields, since recorded prompts hold them.
    return {name: each for name, each in vars(value).items() if isinstance(value, ToolCall) or each != fields[name]}


def _with_calls(fields: dict[str, Any]) -> dict[str, Any]:
    return {**fields, "calls": tuple(ToolCall(**call) for call in fields.get("calls", ()))}


def last_cue(text: str) -> tuple[Cue | None, str]:
    """The last cue in a prompt, and what follows it."""
    start = text.rfind(MARK + '{"id"')
    if start < 0:
        return None, text
    try:
        fields, end = json.JSONDecoder().raw_decode(text, start + len(MARK))
        output = Output(**_with_calls(fields["output"])) if "output" in fields else None
        return Cue(**{**_with_calls(fields), "output": output}), text[end:]
    except (ValueError, TypeError):
        return None, text
