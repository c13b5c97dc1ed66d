"""Real SMG behind a small proxy that spoils it. Run it by path, as an arm's `gateway_command`.

Its first argument names one of the functions below, and the rest go to `smg launch`. A function is given the request,
which it may change, and returns None or a function that changes the answer's status and body.
"""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import aiohttp
from aiohttp import web

from pytest_abgate.host.ports import Ports
from pytest_abgate.scripted.frontend import stream_events
from pytest_abgate.wire.chat import completion_of

_REQUESTS, _FAILED = itertools.count(1), set()


def each_message(change):
    """Spoil whole replies by changing their first message. A stream is rebuilt from the changed whole reply."""

    def spoil(status, body):
        if status != 200 or "REPORT" in body or '"choices"' not in body:
            return status, body
        is_stream = body.startswith("data:")
        whole = completion_of(body) if is_stream else json.loads(body)
        choice = whole["choices"][0]
        choice["message"]["tool_calls"] = [
            {key: each for key, each in call.items() if key != "index"}
            for call in choice["message"].get("tool_calls") or ()
        ]
        change(choice["message"], is_stream)
        if choice["finish_reason"] != "length":
            choice["finish_reason"] = "tool_calls" if choice["message"]["tool_calls"] else "stop"
        return status, "".join(stream_events(whole)) if is_stream else json.dumps(whole)

    return lambda path, request: spoil


def nothing(path, request):
    return None


@each_message
def replaces_arguments_and_invents_calls(message, is_stream):
    for call in message["tool_calls"]:
        arguments = json.loads(call["function"]["arguments"])
        replaced = {key: "other" if isinstance(each, str) else each for key, each in arguments.items()}
        call["function"]["arguments"] = json.dumps(replaced)
    if not message["tool_calls"]:
        function = {"name": "get_order", "arguments": '{"order_id": "1"}'}
        message["tool_calls"] = [{"id": "call_invented", "type": "function", "function": function}]


@each_message
def files_calls_as_reasoning(message, is_stream):
    if message["tool_calls"]:
        message["reasoning_content"] = f"{message.get('reasoning_content') or ''}<tool_call>get_order</tool_call>"
        message["tool_calls"] = []


@each_message
def leaves_an_end_token(message, is_stream):
    if message.get("content"):
        message["content"] += "<|observation|>"


@each_message
def drops_content(message, is_stream):
    message["content"] = None


@each_message
def drops_calls_in_streams(message, is_stream):
    if is_stream:
        message["tool_calls"] = []


@each_message
def retypes_digits(message, is_stream):
    for call in message["tool_calls"]:
        call["function"]["arguments"] = re.sub(r'"0*(\d+)"', r"\1", call["function"]["arguments"])


@each_message
def apologises(message, is_stream):
    if message.get("content"):
        message["content"] = f"Sorry. {message['content']}"


def sets_the_temperature(path, request):
    request["temperature"] = 2


def drops_the_grammar(path, request):
    request.pop("response_format", None)


def drops_the_sampling_fields(path, request):
    for name in ("temperature", "top_p", "seed"):
        request.pop(name, None)


def fails_every_stream(path, request):
    return (lambda status, body: (500, '{"error": {"message": "no"}}')) if request.get("stream") else None


def fails_some_first_tries(path, request):
    return (lambda status, body: (502, "Bad Gateway")) if _is_due_to_fail(request) else None


def resets_some_first_tries(path, request):
    if _is_due_to_fail(request):
        raise ConnectionResetError


def _is_due_to_fail(request):
    """Every third request fails, but none twice, so that its retry gets the right answer."""
    text = json.dumps(request)
    if next(_REQUESTS) % 3 or text in _FAILED:
        return False
    _FAILED.add(text)
    return True


def zeroes_the_usage(path, request):
    return lambda status, body: (status, re.sub(r'(_tokens": ?)\d+', r"\g<1>0", body))


def leaves_done_out(path, request):
    return lambda status, body: (status, body.replace("data: [DONE]\n\n", ""))


def adds_a_field(path, request):
    return lambda status, body: (status, body.replace('"model":', '"debug":"on","model":'))


def has_only_chat(path, request):
    return None if path.endswith("chat/completions") else lambda status, body: (404, "not found")


def moves_the_system_prompt(path, request):
    if len(messages := request.get("messages", [])) > 1:
        messages[:2] = reversed(messages[:2])


def spoils_what_the_wider_cases_ask(path, request):
    """Each of these is spoiled in its own requests, so that one run shows them all."""
    request.pop("top_k", None)
    request.pop("instructions", None)
    if "regex" in request:
        request["regex"] = "(pear|fig)"
    if isinstance(request.get("system"), list):
        del request["system"]
    if isinstance(request.get("prompt"), str):
        request["prompt"] = f"Answer this: {request['prompt']}"
    if request.get("tool_choice") == "none":
        request["tool_choice"] = "auto"
    if request.get("response_format", {}).get("type") == "json_object":
        request["response_format"] = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "array"}}}
    if request.get("top_logprobs") == 20:
        return lambda status, body: (500, '{"error": {"message": "too many"}}')
    return lambda status, body: (status, body if "REPORT" in body else body.replace("[TOOL_CALLS]", ""))


def main():
    spoil, arguments = globals()[sys.argv[1]], sys.argv[2:]
    place, ports = arguments.index("--port") + 1, Ports()
    own_port, arguments[place] = int(arguments[place]), str(ports.take())
    subprocess.Popen([Path(sys.executable).with_name("smg"), "launch", *arguments])

    async def forward(http):
        request = await http.json() if http.can_read_body else None
        try:
            change = spoil(http.path, request) if request else None
        except ConnectionResetError:
            http.transport.abort()
            return web.Response()
        url, headers = f"http://127.0.0.1:{arguments[place]}{http.path}", {}
        if "x-request-id" in http.headers:
            headers["x-request-id"] = http.headers["x-request-id"]
        try:
            async with aiohttp.request(http.method, url, json=request, headers=headers) as answer:
                status, body = answer.status, await answer.text()
        except aiohttp.ClientError:
            return web.Response(status=503)
        status, body = change(status, body) if change else (status, body)
        return web.Response(status=status, text=body, content_type=answer.content_type)

    app = web.Application(client_max_size=64 << 20)
    app.router.add_route("*", "/{path:.*}", forward)
    web.run_app(app, host="127.0.0.1", port=own_port, access_log=None, shutdown_timeout=0.1)


if __name__ == "__main__":
    main()
