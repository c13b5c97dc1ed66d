"""A faultless frontend: it checks a request, and writes what the scripted model means as a chat completion."""

import contextlib
import json
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from pytest_abgate.scripted.mailbox import Note

from . import sampling
from .agent import possible_answers
from .card import render_prompt, thinking_switch
from .cue import Cue, Output, last_cue
from .generation import CHOSEN_LOGPROB, EngineReport, likeliest_tokens
from .mailbox import Mailbox
from .model import Model

Json = dict[str, Any]

_ROLES = ("system", "developer", "user", "assistant", "tool")
_RANGES = {"temperature": (0, 2), "top_p": (0, 1), "n": (1, 128), "max_tokens": (1, 1e9), "top_logprobs": (0, 20)}


class UnreadableError(Exception):
    """A recorded output is nothing that the scripted model would write in answer to its request."""


def prompt_of(request: Mapping[str, Any], model: Model) -> str | None:
    """Render the prompt as real frontends do, so that theirs can be compared. A family without a template has none."""
    return render_prompt(model.card, request)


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
    switch = prompt or thinking_switch(model.family, request)
    if mailbox and mailbox.plays_back and mailbox.has_an_order_for(ticket):
        output = _meaning_of(mailbox.ordered(ticket), request, model, switch)
    else:
        output = model.intend(cue, turns_taken, switch, name=str(request.get("model")))
        output = model.lengthened(output, prompt or "", sampling.of_request(request))
    if cue and cue.output:
        model.remember(cue, _report(output, model, prompt, may_reason=model.family.may_reason(switch)))
    if mailbox and prompt is not None:
        ids = model.encode(model.write(output, prompt))[: _token_limit(request)]
        with contextlib.suppress(OSError):
            mailbox.report(ticket, model.encode(prompt), ids, sampling.of_request(request))
    return whole_completion(request, output, model, prompt)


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


def _meaning_of(note: Note, request: Mapping[str, Any], model: Model, prompt: str) -> Output:
    """Find what the scripted model meant by a note's ids, among all that it could have answered to the request."""
    if (told := last_cue(note.meaning)[0]) and told.output:
        return model.within_the_switch(told.output, prompt)
    for possible in possible_answers(*cue_of(request)):
        output = model.within_the_switch(possible, prompt)
        if model.encode(model.write(output, prompt))[: _token_limit(request)] == note.output.tolist():
            return output
    raise UnreadableError("a scripted arm has no parser, and cannot tell what was meant by this output")


def _token_limit(request: Mapping[str, Any]) -> int | None:
    return request.get("max_completion_tokens") or request.get("max_tokens") or None


def whole_completion(request: Mapping[str, Any], output: Output, model: Model, prompt: str | None) -> Json:
    """Build the completion that holds this output, cut short if a stop string or the token limit demands it."""
    stop = request.get("stop") or ()
    stop_tokens = [model.vocabulary.decode([token]) for token in request.get("stop_token_ids") or ()]
    stops = [*([stop] if isinstance(stop, str) else stop), *stop_tokens]
    output = output.until([each for each in stops if each])
    written = model.write(output, prompt or "")
    ids = model.encode(written)
    limit = _token_limit(request) or len(ids)
    if limit < len(ids):
        reached = len(model.first_tokens(written, limit)) - max(written.find(output.reasoning), 0)
        output = Output(reasoning=output.reasoning[: max(reached, 0)])
    choices = []
    for index in range(request.get("n") or 1):
        message = _message(output, may_call=request.get("tool_choice") != "none")
        finish = "tool_calls" if "tool_calls" in message else "stop"
        choices.append({"index": index, "message": message, "finish_reason": "length" if limit < len(ids) else finish})
        if request.get("logprobs"):
            choices[-1]["logprobs"] = _logprobs(ids[:limit], request.get("top_logprobs") or 0, model)
    usage = {"completion_tokens": len(ids[:limit]) * len(choices)}
    if prompt is not None:
        usage["prompt_tokens"] = len(model.encode(prompt))
    else:
        # The API demands a count. Readers take 0 for unknown.
        usage["prompt_tokens"] = 0
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": 0,
        "model": request.get("model"),
        "choices": choices,
        "usage": usage | {"total_tokens": sum(usage.values())},
    }


def _message(output: Output, *, may_call: bool) -> Json:
    message: Json = {"role": "assistant", "content": output.text + output.after or None}
    if reasoning := output.reasoning + output.between:
        message["reasoning_content"] = reasoning
    if output.calls and may_call:
        message["tool_calls"] = [
            {
                "id": f"call_{uuid.uuid4().hex[:24]}",
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in output.calls
        ]
    return message


def _logprobs(ids: list[int], count: int, model: Model) -> Json:
    def entry(token: int, logprob: float) -> Json:
        return {"token": model.vocabulary.decode([token]), "logprob": logprob, "bytes": None}

    def with_likeliest(token: int) -> Json:
        likeliest = [entry(*each) for each in likeliest_tokens(token, count)]
        return entry(token, CHOSEN_LOGPROB) | {"top_logprobs": likeliest}

    return {"content": list(map(with_likeliest, ids))}


def stream_events(whole: Json) -> Iterator[str]:
    """Yield a whole completion as server-sent events."""
    head = {**whole, "object": "chat.completion.chunk", "usage": None}
    for choice in whole["choices"]:
        delta = dict(choice["message"])
        calls = [{"index": index, **call} for index, call in enumerate(delta.pop("tool_calls", None) or ())]
        parts = [{"delta": each} for each in (delta, *({"tool_calls": [call]} for call in calls))]
        parts.append({"delta": {}, "finish_reason": choice["finish_reason"], "logprobs": choice.get("logprobs")})
        for part in parts:
            choices = [{"index": choice["index"], "finish_reason": None, **part}]
            yield f"data: {json.dumps({**head, 'choices': choices})}\n\n"
    yield f"data: {json.dumps({**head, 'choices': [], 'usage': whole.get('usage')})}\n\n"
    yield "data: [DONE]\n\n"


def check_request(request: Mapping[str, Any]) -> None:
    """Raise `ValueError`, `LookupError` or `TypeError` for an invalid request."""
    if not request["messages"] or any(message["role"] not in _ROLES for message in request["messages"]):
        raise ValueError("messages must hold at least one message, each with a known role")
    for name, (lowest, highest) in _RANGES.items():
        if request.get(name) is not None and not lowest <= request[name] <= highest:
            raise ValueError(f"{name} is out of range")
    offered = [tool["function"]["name"] for tool in request.get("tools") or ()]
    choice = request.get("tool_choice")
    can_call = choice["function"]["name"] in offered if isinstance(choice, dict) else choice == "required" and offered
    if choice not in (None, "auto", "none") and not can_call:
        raise ValueError("tool_choice cannot be met with the tools on offer")
    wanted = request.get("response_format") or {"type": "text"}
    if wanted["type"] not in ("text", "json_object") and not isinstance(wanted["json_schema"], dict):
        raise ValueError("response_format has no schema")
