"""A faultless frontend: it turns what the scripted model means straight into Chat Completions, with no parser."""

import contextlib
from collections.abc import Mapping
from typing import Any

from . import sampling, template
from .agent import possible_answers
from .completions import completion, token_limit
from .cue import Cue, Output, last_cue
from .engine_report import EngineReport
from .mailbox import Mailbox
from .model import Model
from .request_rules import check_request

Json = dict[str, Any]


class UnreadableError(Exception):
    """A recorded output is nothing that the scripted model would write in answer to its request."""


def prompt_of(request: Mapping[str, Any], model: Model) -> str | None:
    """Render the prompt as real frontends do, so that theirs can be compared. A family without a template has none."""
    return template.render(model.card, request)


def cue_of(request: Mapping[str, Any]) -> tuple[Cue | None, int]:
    """Return the request's last cue, and the number of turns that the agent has taken since."""
    turns_taken = 0
    for message in reversed(request["messages"]):
        if message["role"] == "user" and (cue := last_cue(str(message.get("content")))[0]):
            return cue, turns_taken
        turns_taken += message["role"] == "assistant"
    return None, 0


def agent_completion(
    request: Mapping[str, Any], model: Model, mailbox: Mailbox | None = None, ticket: str = ""
) -> Json:
    """Answer as the agent. With a mailbox, the turn's ids are reported there under the request's ticket."""
    check_request(request)
    prompt, (cue, turns_taken) = prompt_of(request, model), cue_of(request)
    switch = prompt or template.thinking_switch(model.family, request)
    if mailbox and mailbox.plays_back and ticket:
        output = _meaning_of(mailbox.ordered(ticket).output.tolist(), request, model, switch)
    else:
        output = model.intend(cue, turns_taken, switch, name=str(request.get("model")))
    if cue and cue.output:
        model.remember(cue, _report(output, model, prompt, may_reason=model.family.may_reason(switch)))
    if mailbox and prompt is not None:
        ids = model.encode(model.write(output, prompt))[: token_limit(request)]
        with contextlib.suppress(OSError):
            mailbox.report(ticket, model.encode(prompt), ids, sampling.of_request(request))
    return completion(request, output, model, prompt)


def _report(output: Output, model: Model, prompt: str | None, *, may_reason: bool) -> EngineReport:
    """Report what a faultless engine would, in which any grammar that the request asks for is in force."""
    written = model.write(output, prompt or "")
    return EngineReport(
        prompt,
        prompt_tokens=None if prompt is None else len(model.encode(prompt)),
        may_reason=may_reason,
        wrote=written,
        output_tokens=len(model.encode(written)),
        reasoned=bool(output.reasoning),
        answer_was_free=False,
    )


def _meaning_of(ids: list[int], request: Mapping[str, Any], model: Model, prompt: str) -> Output:
    """Find what the scripted model meant by these ids, among all that it could have answered to the request."""
    for possible in possible_answers(*cue_of(request)):
        output = model.within_the_switch(possible, prompt)
        if model.encode(model.write(output, prompt))[: token_limit(request)] == ids:
            return output
    raise UnreadableError("a scripted arm has no parser, and cannot tell what was meant by this output")
