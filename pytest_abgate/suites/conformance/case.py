"""A case, as users write one and as ours are built (docs/conformance.md)."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Table
from pytest_abgate.scripted.cue import Output, ToolCall
from pytest_abgate.wire.chat import read_messages


def _from_json(value: Any) -> Any:
    """Parse a value that is given as JSON text. TOML has no null, so a table may be written in that way."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("must be a table, or a JSON object as text") from None


Object = Annotated[dict[str, JsonValue], BeforeValidator(_from_json)]


class Tool(Table):
    """A tool that a case's request offers."""

    name: v.Word
    description: str = "Does it."
    parameters: Object = Field(default={"type": "object", "properties": {}})


class CaseCall(Table):
    """A call that the model writes in a case, and that the reply must hold."""

    name: v.Word
    arguments: Object = Field(default={})


class Case(Table):
    """One known output of the model, with the request that it answers."""

    name: Annotated[v.Word, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,30}$")]
    tools: tuple[Tool, ...] = ()
    request: Object = Field(default={})
    """More request fields, such as `tool_choice`."""
    history: tuple[Object, ...] = ()
    """The messages after the user's."""
    reasoning: str = "Let me think."
    text: str = ""
    calls: tuple[CaseCall, ...] = ()
    after: str = ""
    closes_think: bool = True
    output: str | None = None
    """The model's text, verbatim. `reasoning`, `text` and `calls` then only say what it must become."""
    starts_in_reasoning: bool = False
    """Whether `output` was written after a prompt that had opened the reasoning."""
    cut: Literal["reasoning", "call"] | None = None
    """Where `max_tokens` ends the output."""
    open: bool = False
    """True if no one reply is right, so that the arms are only compared with each other."""
    compare_prompts: bool = False
    """Whether the prompts that the two engines got are compared too."""
    families: v.Words = ()
    """The model families that the case is for. Empty means all of them."""

    @model_validator(mode="before")
    @classmethod
    def _no_reasoning_unless_written(cls, table: Any) -> Any:
        return {"reasoning": "", **table} if isinstance(table, dict) and table.get("output") is not None else table

    @property
    def is_open(self) -> bool:
        return self.open or self.cut is not None

    @property
    def meaning(self) -> Output:
        """What the model means to say in this case, before any family's markup."""
        earlier = sum(len(message.calls) for message in read_messages(list(self.history)))
        calls = tuple(ToolCall(call.name, call.arguments, earlier) for call in self.calls)
        return Output(
            self.reasoning, self.text, calls, self.closes_think, self.after, self.output, self.starts_in_reasoning
        )


class Known(Table):
    """A `[[known]]` entry: a failure that is expected, and so is no regression."""

    case: v.Word | tuple[v.Word, ...] | None = None
    """A test's name, or several, in which `*` stands for anything. Without it, the entry holds for every test."""
    fault: v.Word | None = None
    kind: v.Word | None = None
    """What was done wrong, in the words of a report's `defects`."""
    families: v.Words = ()
    reason: str = ""

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.case or self.fault or self.kind):
            raise ValueError("would accept every defect. Give it a case, a fault or a kind")
        return self

    @property
    def patterns(self) -> tuple[str, ...]:
        """The entry's cases. Of a whole node id, only the domain and the name count."""
        cases = (self.case,) if isinstance(self.case, str) else self.case or ()
        return tuple("::".join(case.split("::")[-2:]) for case in cases)


class CaseFile(Table):
    """A user's file of cases and known failures."""

    case: tuple[Case, ...] = ()
    known: tuple[Known, ...] = ()
