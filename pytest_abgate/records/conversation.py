"""What was said in an episode: on the wire, and as turns."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from pytest_abgate.records.base import Party, Record


class Exchange(Record):
    """One model call as the tap saw it. Its retries are counted, and only the last answer is kept."""

    party: Party
    wire: str = "chat"
    """The name of the API that the call spoke."""
    request: str
    status: int | None = None
    response: str = ""
    error: str | None = None
    """Why no usable answer came: set for every status but 200, and for no status at all."""
    timed_out: bool = False
    seconds: float = 0.0
    retries: int = 0
    shared: bool = False
    """The answer was the one that the other arm's episode got, so it cost nothing."""
    served_by: str | None = None
    """The model that a router chose."""


class Call(Record):
    name: str
    arguments: JsonValue
    """As it came, which should be a string that holds a JSON object."""
    id: str | None = None


class Message(Record):
    role: str
    content: str = ""
    calls: tuple[Call, ...] = ()


@dataclass(frozen=True)
class Request:
    """What an arm was asked, in a form that is the same for every API."""

    messages: tuple[Message, ...] = ()
    tools: dict[str, Any] | None = field(default_factory=dict)
    """Each offered tool's JSON schema, by its name. None where a saved transcript does not say what was offered."""
    tool_choice: str | None = None
    """`auto`, `none` or `required`; or `named`, where the request names the one tool to call."""
    named_tool: str | None = None
    parallel_calls: bool = True
    max_tokens: int | None = None
    streamed: bool = False

    @property
    def supplied(self) -> list[str]:
        """The texts that the user and the tools have put into the conversation."""
        return [message.content for message in self.messages if message.role in ("user", "tool")]


class Reply(Record):
    """An arm's answer, with the harmless differences between servers taken out."""

    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    finish: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Fault(Record):
    name: str
    detail: str
    kind: str | None = None
    """What was done wrong, in words that fit every instance, so that failures can be grouped."""


class Turn(Record):
    """One request to the arm: what was new in it, and what came back."""

    incoming: tuple[Message, ...] = ()
    reply: Reply | None = None
    error: str | None = None
    faults: tuple[Fault, ...] = ()
    prompt: str | None = None
    """What the engine was given, where a scripted one was asked."""
    exact: bool = False
    """Its faults come from the known output, so the other arm's reply can add none."""
    served_by: str | None = None


class Transcript(Record):
    turns: tuple[Turn, ...] = ()
    harness: JsonValue = None
    """The harness's own record, in its own format. An episode that ended in an exception has none."""
    evidence: dict[str, str] = {}
    """What a bug report on this episode needs, by heading."""
