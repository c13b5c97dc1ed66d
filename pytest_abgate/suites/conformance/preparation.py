"""Fits a case to one scripted model: its request, its cue, and whether the model can play it at all."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_abgate.json_text import Json
from pytest_abgate.judge.catalogue import FaultCatalogue
from pytest_abgate.models.family_choice import PLAIN
from pytest_abgate.records import Request
from pytest_abgate.scripted.card import render_prompt, thinking_switch
from pytest_abgate.scripted.cue import Cue, Output
from pytest_abgate.scripted.model import Model
from pytest_abgate.scripted.rendering import TemplateError
from pytest_abgate.suites.conformance.case import CUE, Case
from pytest_abgate.wire import chat_requests as chat
from pytest_abgate.wire.chat import CHAT
from pytest_abgate.wire.completions import COMPLETIONS
from pytest_abgate.wire.protocol import InexpressibleError, Wire

AT_ONCE = 100_000
"""A number of tokens in a step that no output reaches."""
_SYSTEM = (chat.message("system", "You are a helpful assistant."),)


class UnplayableError(Exception):
    """The scripted model cannot play a case. The message gives the reason."""


@dataclass(frozen=True)
class Prepared:
    """A case that a model can play."""

    case: Case
    model: Model
    request: Json
    """The request without streaming, with `CUE` in the place of the cue."""
    read: Request
    prompt: str | None
    """The prompt that the chat template makes of the request, or None if the model has no template."""
    meaning: Output
    stops: Sequence[str]
    wire: Wire = CHAT
    """The API through which the case is asked. `request` is in the words of Chat Completions all the same."""
    added_faults: FaultCatalogue = dataclasses.field(default_factory=FaultCatalogue)
    """The user's own checks."""

    @property
    def forces_a_call(self) -> bool:
        return self.read.forces_a_call

    @property
    def switch(self) -> str:
        """The text that tells the model whether it may reason: the prompt, if there is one."""
        return self.prompt or thinking_switch(self.model.family, self.request)

    @property
    def written(self) -> str:
        """What the model writes if its engine gets that prompt and no grammar."""
        return self.model.write(self.model.within_the_switch(self.meaning, self.switch), self.prompt or "")

    def cue(self, name: str, chunk: int | None, first_chunk: int = 0) -> Cue:
        # An engine looks for stop strings only after each step.
        size = chunk or (1 if self.stops else AT_ONCE)
        return Cue(name, output=self.meaning, chunk=size, first_chunk=first_chunk, bare_json=self.forces_a_call)

    @property
    def is_in_its_own_api(self) -> bool:
        return self.wire.name == self.case.api

    @property
    def sent(self) -> Json:
        """The request in the words of the API through which it is asked."""
        own = self.case.body if self.is_in_its_own_api else {}
        fields = self.wire.from_chat(self.request) | own
        return {key: value for key, value in fields.items() if value is not None or key not in own}

    def body(self, cue: Cue, *, streamed: bool) -> str:
        body = json.dumps(self.sent).replace(json.dumps(CUE), json.dumps(str(cue)), 1)
        if not streamed:
            return body
        return json.dumps(json.loads(self.wire.streamed(body)) | _own_stream_options(self.request))


def _own_stream_options(request: Json) -> Json:
    return {"stream_options": request["stream_options"]} if "stream_options" in request else {}


def _request(case: Case, served_as: str, tools: Sequence[Json] | None = None) -> Json:
    tools = [chat.tool(each.model_dump()) for each in case.tools] if tools is None else tools
    messages = [*(_SYSTEM if case.opening is None else case.opening), chat.message("user", CUE), *case.history]
    return chat.request(served_as, messages, tools, temperature=0) | case.request


def can_express(wire: Wire, case: Case) -> bool:
    """Whether an API can ask what a case asks. A case's `fields` are paths in a reply of Chat Completions."""
    try:
        wire.from_chat(_request(case, "any"))
    except InexpressibleError:
        return False
    return not case.fields and wire is not COMPLETIONS


def prepare(case: Case, model: Model, served_as: str, tools: Sequence[Json] | None = None) -> Prepared:
    """Prepare a case, or raise `UnplayableError`. `tools` take the place of the case's own."""
    if (tools or case.tools) and (not model.card.has_tool_turns or model.family.name == PLAIN.name):
        raise UnplayableError("the chat template has no tool turns")
    if case.opening is None and not _takes_a_system_message(model):
        case = case.model_copy(update={"opening": ()})
    request = _request(case, served_as, tools)
    stop_tokens = [each for each in request.get("stop_token_ids") or () if isinstance(each, str)]
    if stop_tokens:
        request["stop_token_ids"] = [_token_id(each, model) for each in request["stop_token_ids"]]
    read = CHAT.read_request(json.dumps(request))
    meaning = dataclasses.replace(case.meaning, end=_other_end(model)) if case.other_end else case.meaning
    prepared = Prepared(case, model, request, read, _prompt(case, request, model), meaning, (*read.stop, *stop_tokens))
    if obstacle := model.family.obstacle_to(meaning) or _obstacle_in_thinking(prepared):
        raise UnplayableError(obstacle)
    if not all(model.encode(token)[0] in model.encode(prepared.written) for token in stop_tokens):
        raise UnplayableError("the tokenizer joins the stop token with its neighbour")
    if case.cut:
        request |= chat.token_limit(_tokens_until_cut(prepared))
        prepared = dataclasses.replace(prepared, read=CHAT.read_request(json.dumps(request)))
    return prepared


@functools.cache
def _takes_a_system_message(model: Model) -> bool:
    try:
        render_prompt(model.card, chat.request("any", [*_SYSTEM, chat.message("user", CUE)]))
    except TemplateError:
        return False
    return True


def _token_id(token: object, model: Model) -> object:
    """A case may give a stop token by its text, since its id depends on the vocabulary."""
    if not isinstance(token, str):
        return token
    if len(ids := model.encode(token)) != 1:
        raise UnplayableError(f"{json.dumps(token)} is not one token")
    return ids[0]


def _other_end(model: Model) -> str:
    usual = model.family.ends or model.card.ends[:1]
    if others := [end for end in model.card.ends if end not in usual]:
        return others[-1]
    raise UnplayableError("the model has no other end token")


def _prompt(case: Case, request: Json, model: Model) -> str | None:
    try:
        return render_prompt(model.card, request)
    except (TemplateError, ValueError, LookupError, TypeError, AttributeError) as error:
        if case.is_invalid:
            return None
        raise UnplayableError(f"the chat template refuses this request: {error}") from None


def _obstacle_in_thinking(prepared: Prepared) -> str | None:
    case, family, meaning = prepared.case, prepared.model.family, prepared.meaning
    may_reason = family.may_reason(prepared.switch)
    if family.think and chat.switches_thinking_off(prepared.request) and may_reason:
        return "the chat template cannot switch thinking off"
    is_only_reasoning = not (meaning.until(prepared.stops).text or meaning.calls) and bool(meaning.reasoning)
    is_about_reasoning = case.cut == "reasoning" or case.between or not case.closes_think or is_only_reasoning
    if not may_reason and (case.reasoning if case.output is not None else is_about_reasoning):
        return "the prompt switches thinking off" if family.think else "the model does not reason"
    return None


def _tokens_until_cut(prepared: Prepared) -> int:
    """Choose a token limit that ends the output inside its reasoning or its call, as the case asks."""
    without_calls = dataclasses.replace(prepared, meaning=dataclasses.replace(prepared.meaning, calls=()))
    whole, before_calls = (len(prepared.model.encode(each.written)) for each in (prepared, without_calls))
    return max(before_calls // 2 if prepared.case.cut == "reasoning" else (before_calls + 3 * whole) // 4, 1)
