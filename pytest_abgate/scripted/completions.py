"""Writes what the scripted model means as a chat completion, whole or streamed."""

import json
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from . import logprobs
from .cue import Output
from .model import Model

Json = dict[str, Any]


def token_limit(request: Mapping[str, Any]) -> int | None:
    return request.get("max_completion_tokens") or request.get("max_tokens") or None


def completion(request: Mapping[str, Any], output: Output, model: Model, prompt: str | None) -> Json:
    """Build the completion that holds this output, cut short if a stop string or the token limit demands it."""
    stop = request.get("stop") or ()
    stop_tokens = [model.vocabulary.decode([token]) for token in request.get("stop_token_ids") or ()]
    output = output.until([*([stop] if isinstance(stop, str) else stop), *filter(None, stop_tokens)])
    written = model.write(output, prompt or "")
    ids = model.encode(written)
    limit = token_limit(request) or len(ids)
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
        likeliest = [entry(*each) for each in logprobs.likeliest(token, count)]
        return entry(token, logprobs.CHOSEN) | {"top_logprobs": likeliest}

    return {"content": list(map(with_likeliest, ids))}


def events(whole: Json) -> Iterator[str]:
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
