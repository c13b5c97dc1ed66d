"""A faultless frontend: it turns what the scripted model means straight into Chat Completions, with no parser."""

import functools
import json
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import jinja2

from .agent import Output
from .family import Family
from .folder import TEMPLATE
from .vocabulary import Vocabulary

Json = dict[str, Any]


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    return environment.from_string(TEMPLATE.read_text())


def render_prompt(request: Mapping[str, Any]) -> str:
    """As real frontends render it, so that token counts can be compared with theirs."""
    messages = [
        {**message, "tool_calls": [_with_parsed_arguments(call) for call in message.get("tool_calls") or ()]}
        for message in request["messages"]
    ]
    return _template().render(messages=messages, tools=request.get("tools"), add_generation_prompt=True)


def _with_parsed_arguments(call: Mapping[str, Any]) -> Json:
    return {"function": {**call["function"], "arguments": json.loads(call["function"]["arguments"] or "{}")}}


def completion(request: Mapping[str, Any], output: Output, family: Family) -> Json:
    vocabulary = Vocabulary(family.tokens)
    prompt_tokens = len(vocabulary.encode(render_prompt(request)))
    completion_tokens = len(vocabulary.encode(family.write(output))) + 1
    message: Json = {"role": "assistant", "content": output.text or None}
    if output.reasoning:
        message["reasoning_content"] = output.reasoning
    if output.calls:
        message["tool_calls"] = [
            {
                "id": f"call_{uuid.uuid4().hex[:24]}",
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in output.calls
        ]
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": 0,
        "model": request.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if output.calls else "stop"}],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
        },
    }


def events(whole: Json) -> Iterator[str]:
    """A completion as server-sent events."""
    (choice,) = whole["choices"]
    delta = dict(choice["message"])
    calls = [{"index": index, **call} for index, call in enumerate(delta.pop("tool_calls", None) or ())]
    head = {**whole, "object": "chat.completion.chunk", "usage": None}
    for part in (delta, *({"tool_calls": [call]} for call in calls), {}):
        choices = [{"index": 0, "delta": part, "finish_reason": None if part else choice["finish_reason"]}]
        yield f"data: {json.dumps({**head, 'choices': choices})}\n\n"
    yield f"data: {json.dumps({**head, 'choices': [], 'usage': whole.get('usage')})}\n\n"
    yield "data: [DONE]\n\n"
