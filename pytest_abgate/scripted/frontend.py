"""A faultless frontend: it turns what the scripted model means straight into Chat Completions, with no parser."""

import contextlib
import json
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from . import sampling, template
from .agent import possible_answers
from .cue import Cue, Output, last_cue
from .mailbox import Mailbox
from .model import Model

Json = dict[str, Any]


class UnreadableError(Exception):
    """A recorded output is nothing that the scripted model would write in answer to its request."""


def prompt_of(request: Mapping[str, Any], model: Model) -> str | None:
    """Render the prompt as real frontends do, so that theirs can be compared. A family without a template has none."""
    card = model.card
    return template.render(card.template, request, card.template_variables) if card.template else None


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
    prompt, forced = prompt_of(request, model), request.get("tool_choice") not in (None, "auto", "none")
    if mailbox and mailbox.plays_back and ticket:
        output = _meaning_of(mailbox.ordered(ticket).output.tolist(), request, model, prompt or "")
    else:
        output = model.intend(*cue_of(request), prompt, constrained=forced, name=str(request.get("model")))
    if mailbox and prompt is not None:
        ids = model.encode(model.write(output, prompt))[: _token_limit(request)]
        with contextlib.suppress(OSError):
            mailbox.report(ticket, model.encode(prompt), ids, sampling.of_request(request))
    return completion(request, output, model, prompt)


def _meaning_of(ids: list[int], request: Mapping[str, Any], model: Model, prompt: str) -> Output:
    """Find what the scripted model meant by these ids, among all that it could have answered to the request."""
    for output in possible_answers(*cue_of(request)):
        if model.encode(model.write(output, prompt))[: _token_limit(request)] == ids:
            return output
    raise UnreadableError("a scripted arm has no parser, and cannot tell what was meant by this output")


def _token_limit(request: Mapping[str, Any]) -> int | None:
    return request.get("max_completion_tokens") or request.get("max_tokens") or None


def completion(request: Mapping[str, Any], output: Output, model: Model, prompt: str | None) -> Json:
    """Build the completion that holds this output, cut short if the request's token limit demands it."""
    written = model.write(output, prompt or "")
    generated = len(model.encode(written))
    limit = _token_limit(request) or generated
    if limit < generated:
        reached = len(model.first_tokens(written, limit)) - max(written.find(output.reasoning), 0)
        output = Output(reasoning=output.reasoning[: max(reached, 0)])
    calls = output.calls if request.get("tool_choice") != "none" else ()
    message: Json = {"role": "assistant", "content": output.text + output.after or None}
    if output.reasoning:
        message["reasoning_content"] = output.reasoning
    if calls:
        message["tool_calls"] = [
            {
                "id": f"call_{uuid.uuid4().hex[:24]}",
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in calls
        ]
    usage = {"completion_tokens": min(generated, limit)}
    if prompt is not None:
        usage["prompt_tokens"] = len(model.encode(prompt))
        usage["total_tokens"] = sum(usage.values())
    finish = "tool_calls" if calls else "stop"
    if limit < generated:
        finish = "length"
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": 0,
        "model": request.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": usage,
    }


def events(whole: Json) -> Iterator[str]:
    """Yield a whole completion as server-sent events."""
    (choice,) = whole["choices"]
    delta = dict(choice["message"])
    calls = [{"index": index, **call} for index, call in enumerate(delta.pop("tool_calls", None) or ())]
    head = {**whole, "object": "chat.completion.chunk", "usage": None}
    for part in (delta, *({"tool_calls": [call]} for call in calls), {}):
        choices = [{"index": 0, "delta": part, "finish_reason": None if part else choice["finish_reason"]}]
        yield f"data: {json.dumps({**head, 'choices': choices})}\n\n"
    yield f"data: {json.dumps({**head, 'choices': [], 'usage': whole.get('usage')})}\n\n"
    yield "data: [DONE]\n\n"
