"""What was said in an episode: on the wire, and as turns."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field, JsonValue, field_validator

from pytest_abgate.records.base import Party, Record
from pytest_abgate.records.logprobs import Logprobs


class Exchange(Record):
    """One model call as the tap saw it. Its retries are counted, and only the last answer is kept."""

    party: Party
    wire: str = "chat"
    """The name of the API that the call spoke."""
    request: str
    status: int | None = None
    response: str = ""
    error: str | None = None
    """Why no usable answer came. It is None only if the status is 200."""
    timed_out: bool = False
    seconds: float = 0.0
    retries: int = 0
    shared: bool = False
    """Whether the answer was reused from the other arm's episode, so that it cost nothing."""
    served_by: str | None = None
    """The model that a router chose."""
    connection_error: str | None = None
    """The reset or the 502 that one of the tries met, unless that belongs to an event which was counted already."""


class Call(Record):
    """One tool call that a model made."""

    name: str
    arguments: JsonValue
    """The arguments as the server sent them. They should be a string that holds a JSON object."""
    id: str | None = None


class Message(Record):
    """One message of a conversation, in a form that is the same for every API."""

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
    """The tool choice: `auto`, `none` or `required`, or `named` if the request names the one tool to call."""
    named_tool: str | None = None
    """The tool that has to be called, if `tool_choice` is `named`."""
    parallel_calls: bool = True
    """Whether the request allows several calls in one reply."""
    max_tokens: int | None = None
    streamed: bool = False
    model: str | None = None
    stop: tuple[str, ...] = ()
    """The texts at which the output has to end."""
    has_format: bool = False
    """Whether the answer has to be JSON."""
    grammar_field: str | None = None
    """The field that asks for any other grammar, such as `regex`."""
    choices: int = 1
    logprobs: int | None = None
    """The number of likeliest tokens to list at each place, or None if no log-probabilities are asked for."""
    _looked_up: dict[str, bool] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def forces_a_call(self) -> bool:
        return self.tool_choice in ("required", "named")

    @property
    def supplied(self) -> list[str]:
        """The texts that the user and the tools have put into the conversation."""
        return [message.content for message in self.messages if message.role in ("user", "tool")]

    def supplies(self, text: str) -> bool:
        """Whether the user or a tool has put this text into the conversation."""
        if text not in self._looked_up:
            self._looked_up[text] = any(text in each for each in self.supplied)
        return self._looked_up[text]


class Reply(Record):
    """An arm's answer, with the harmless differences between servers taken out."""

    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    finish: str | None = None
    """The finish reason that the server gave, such as `stop`, `length` or `tool_calls`."""
    prompt_tokens: int | None = None
    completion_tokens: int | None = None

    @field_validator("prompt_tokens", "completion_tokens")
    @classmethod
    def _zero_is_unknown(cls, count: int | None) -> int | None:
        """Some servers turn missing usage into 0. But no prompt is empty, and even an empty reply has its end token."""
        return count if count is not None and count > 0 else None


Part = Literal["prompt", "settings", "status", "reply", "fields", "contract"]
"""The parts of a turn in which two arms can differ."""


class Fault(Record):
    """One defect that was found in an arm's reply."""

    name: str
    """The name of the fault's type, such as `call_in_reasoning`."""
    detail: str
    """What was seen in this reply."""
    kind: str | None = None
    """What was done wrong, in words that fit every instance, so that failures can be grouped."""
    part: Part = Field(default="reply", exclude_if=lambda part: part == "reply")
    field: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """The one setting or field of the answer that the fault is about, if there is one."""
    trigger: tuple[str, ...] = Field(default=(), exclude_if=lambda trigger: not trigger)
    """The conditions of the turn that may have brought the fault about."""


class EngineInput(Record):
    """What an engine was given in one turn."""

    prompt: str | None
    """The decoded prompt, without its cue and the current date. It is None where the arm renders none."""
    prompt_ids: str | None = None
    """A hash of the prompt's ids, if a real frontend made them."""
    own_texts: tuple[str, ...] = ()
    """The texts that the request put into the conversation and the tools."""
    grammar: str | None = None
    """Whether a grammar applied, and from where, in words. It is None for an arm without an engine."""
    settings: dict[str, JsonValue] | None = None
    """The sampling settings that can have an effect, or None where the arm does not show them."""
    called_for: dict[str, JsonValue] = {}
    """The settings that the request and the model's own defaults call for."""
    needs_a_grammar: bool = False
    token_counts: tuple[int | None, int | None] = (None, None)
    """The numbers of tokens that the engine got and wrote."""
    matches_template: bool | None = None
    """Whether the prompt is the chat template's own rendering of the request, or None if that is unknown."""


class Turn(Record):
    """One request to the arm: what was new in it, and what came back."""

    incoming: tuple[Message, ...] = ()
    """The messages that were new in this request."""
    reply: Reply | None = None
    error: str | None = None
    """Why the request got no usable reply, if it got none."""
    faults: tuple[Fault, ...] = ()
    prompt: str | None = None
    """The prompt that the engine was given. Only runs in which a changed prompt was a mere finding have it."""
    engine: EngineInput | None = None
    exact: bool = False
    """Whether the faults come from a comparison with the known output, so that the other arm's reply can add none."""
    served_by: str | None = None
    """The model that a router chose."""
    offered_tools: bool | None = None
    """Whether the request offered any tool, or None if that was not recorded."""
    status: int | None = Field(default=None, exclude_if=lambda status: status is None)
    document: dict[str, JsonValue] | None = Field(default=None, exclude_if=lambda document: document is None)
    """The whole answer, without its ids and timestamps. Only a turn whose output is known has this."""
    conditions: tuple[str, ...] = Field(default=(), exclude_if=lambda conditions: not conditions)
    """What is unusual in the request, and in what the model wrote."""


class Transcript(Record):
    """One episode as the arm saw it, turn by turn, together with the harness's own record of it."""

    turns: tuple[Turn, ...] = ()
    harness: JsonValue = None
    """The harness's own record, in its own format. An episode that ended in an exception has none."""
    evidence: dict[str, str] = {}
    """What a bug report on this episode needs, by heading."""
    logprobs: Logprobs | None = Field(default=None, exclude_if=lambda logprobs: logprobs is None)
    damaged: bool = False
    """Whether this stands in for a transcript that could not be read."""
