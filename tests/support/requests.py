"""Lines for a file of the user's own requests."""

import json

_PARAMETERS = {"type": "object", "properties": {"id": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "get", "description": "Get an order.", "parameters": _PARAMETERS}}]
CALL = {"id": "call_1", "type": "function", "function": {"name": "get", "arguments": '{"id": "7"}'}}


def asking(content, **fields):
    return {"model": "m", "messages": [{"role": "user", "content": content}], **fields}


def completion(**message):
    return {"choices": [{"message": {"role": "assistant", **message}}]}


def write_lines(path, *lines):
    path.write_text("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines))
