"""A case and a known entry, as users write them (docs/suites/conformance.md), and the `cases` file that holds them."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from pytest_abgate.errors import InputError, suggest
from pytest_abgate.legs import values as v
from pytest_abgate.legs.file import read_toml
from pytest_abgate.legs.schema import Table
from pytest_abgate.legs.validation import validate
from pytest_abgate.models.family_choice import PLAIN
from pytest_abgate.scripted.cue import Output, ToolCall
from pytest_abgate.scripted.derivation import DERIVED
from pytest_abgate.scripted.families import FAMILIES
from pytest_abgate.wire import WIRES
from pytest_abgate.wire.chat import CHAT, read_messages

CUE = "[cue]"
"""What stands for the cue in a prompt, so that a difference reads the same in every test that it shows in."""


def _from_json(value: Any) -> Any:
    """Parse a value that is given as JSON text. TOML has no null, so a table may be written in that way."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("must be a table, or a JSON object as text") from None


Object = Annotated[dict[str, JsonValue], BeforeValidator(_from_json)]


def _statuses(value: Any) -> Any:
    statuses = [str(each).lower() for each in (value if isinstance(value, list | tuple) else [value])]
    if not statuses or not all(re.fullmatch("[2-5]([0-9]{2}|xx)", each) for each in statuses):
        raise ValueError('must be an HTTP status such as 400 or "4xx", or a list of them')
    return statuses


Statuses = Annotated[tuple[str, ...], BeforeValidator(_statuses)]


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
    api: v.Word = CHAT.name
    """The one API that the case is written for. A case for chat is also translated into the others."""
    body: Object = Field(default={})
    """Fields in the words of `api`, which replace those of the translated request. A null removes one."""
    history: tuple[Object, ...] = ()
    """The messages after the user's."""
    opening: tuple[Object, ...] | None = None
    """The messages before the user's. By default that is one system message."""
    reasoning: str = "Let me think."
    text: str = ""
    calls: tuple[CaseCall, ...] = ()
    after: str = ""
    between: str = ""
    """Reasoning that follows the first call."""
    closes_think: bool = True
    respell: tuple[v.Edit, ...] = ()
    """Regular expressions with their replacements, which change the markup of the text and the calls."""
    other_end: bool = False
    """Whether the model ends with another of its end tokens than the usual one."""
    output: str | None = None
    """The model's text, verbatim. `reasoning`, `text` and `calls` then only say what it must become."""
    starts_in_reasoning: bool = False
    """Whether `output` was written after a prompt that had opened the reasoning."""
    cut: Literal["reasoning", "call"] | None = None
    """Where `max_tokens` ends the output."""
    open: bool = False
    """True if no one reply is right, so that the arms are only compared with each other."""
    calls_are_due: bool = False
    """Whether the calls of an open case still have to come back as they were written."""
    may_refuse: bool = False
    """Whether a 4xx is right too. Any other answer is checked in full."""
    status: Statuses = ("200",)
    """The HTTP statuses that are right. `4xx` stands for a hundred of them."""
    fields: Object = Field(default={})
    """The values that the reply must have, by their dotted paths."""
    chunks: tuple[v.Positive, ...] = (1, 5, 64)
    """The case has one test without streaming, and one for each of these numbers of tokens in a chunk."""
    every_cut: bool = False
    """Whether one more test streams the output in two chunks, once for each place at which it can be cut."""
    families: v.Words = ()
    """The model families that the case is for. Empty means all of them."""

    @model_validator(mode="before")
    @classmethod
    def _no_reasoning_unless_written(cls, table: Any) -> Any:
        return {"reasoning": "", **table} if isinstance(table, dict) and table.get("output") is not None else table

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.between and len(self.calls) < 2:
            raise ValueError("has between, which needs two calls")
        if len(set(self.chunks)) < len(self.chunks):
            raise ValueError("lists a number twice in chunks")
        if self.api not in WIRES:
            raise ValueError(f'has the api "{self.api}". {suggest(self.api, WIRES)}'.rstrip("."))
        if self.body and self.api == CHAT.name:
            raise ValueError("has a body, which needs another api than chat. Put these fields in request")
        given = self.request | self.body
        for key in given.keys() & {"messages", "input", "prompt"}:
            if json.dumps(CUE) not in json.dumps(given[key]) and not self.is_invalid:
                raise ValueError(
                    f"sets {key}, so the scripted model would not learn what to write. Give one user's message the "
                    f'text "{CUE}", or use opening and history'
                )
        return self

    @property
    def is_open(self) -> bool:
        goes_on = self.request.get("min_tokens") or self.request.get("ignore_eos")
        return self.open or self.cut is not None or bool(goes_on)

    @property
    def is_invalid(self) -> bool:
        """Whether an arm may refuse the request."""
        return self.status != ("200",)

    @property
    def meaning(self) -> Output:
        """What the model means to say in this case, before any family's markup."""
        earlier = sum(len(message.calls) for message in read_messages(list(self.history)))
        calls = tuple(ToolCall(call.name, call.arguments, earlier) for call in self.calls)
        return Output(
            reasoning=self.reasoning,
            text=self.text,
            calls=calls,
            closes_think=self.closes_think,
            after=self.after,
            verbatim=self.output,
            starts_in_reasoning=self.starts_in_reasoning,
            between=self.between,
            edits=self.respell,
        )

    def allows(self, status: int) -> bool:
        right = (*self.status, "4xx") if self.may_refuse else self.status
        return str(status) in right or f"{status // 100}xx" in right


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


class Known(Table):
    """A `[[known]]` entry: a failure that is expected, and so is no regression."""

    case: v.Word | tuple[v.Word, ...] | None = None
    """A test's name, or several, in which `*` stands for anything. Without it, the entry holds for every test."""
    fault: v.Word | None = None
    kind: v.Word | None = None
    """What was done wrong, in the words of a report's `defects`."""
    trigger: Annotated[tuple[v.Word, ...], BeforeValidator(_as_list)] | None = None
    """The conditions that a turn has to meet, in the words of `abgate known`."""
    rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of a night's turns that showed it. Far more than that is not accepted."""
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


def read_cases(path: Path | None) -> CaseFile:
    """Read a leg's `cases` file. Conformance plays its cases, and every exact check obeys its known entries."""
    if path is None:
        return CaseFile()
    table = read_toml(path, str(path))
    try:
        file = validate(CaseFile, table, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    for families in [case.families for case in file.case] + [known.families for known in file.known]:
        if unknown := next((name for name in families if not _is_a_family(name)), None):
            remedy = suggest(
                unknown, FAMILIES, f"Write the name of your own .toml file, or one of {', '.join(FAMILIES)}."
            )
            raise InputError(f'{path}: family "{unknown}" is unknown. {remedy}')
    return file


def _is_a_family(name: str) -> bool:
    """Whether this can be a family's name. The file may serve other legs too, whose families we do not see."""
    return name in (*FAMILIES, PLAIN.name) or name.startswith(DERIVED) or name.endswith(".toml")


def known_for(file: CaseFile, family: str | None) -> list[Known]:
    """The known entries that hold for a model family."""
    return [each for each in file.known if not each.families or family in each.families]
