"""A model that answers BFCL from the ground truth, by the question alone, so that the stock runner can call it too."""

import argparse
import asyncio
import json
import zlib
from pathlib import Path

from aiohttp import web

from pytest_abgate.suites.bfcl.data import CATEGORIES, Data, Truth


def questions(messages):
    """What the user has said. BFCL's own sentence about added functions stands for a turn without a message."""
    said = [message["content"] for message in messages if message["role"] == "user"]
    return tuple("" if text.startswith("I have updated some more functions") else text for text in said)


def answers(data):
    """The calls of each turn, by the questions up to it and, in an entry of one turn, by its tools."""
    found = {}
    for category in CATEGORIES:
        truth = Truth(data, category)
        for position, entry in enumerate(data.entries(category)):
            tools = tuple(each["name"].replace(".", "_") for each in entry["function"]) if "function" in entry else None
            said = ()
            for turn, calls in zip(entry["question"], truth.calls(position), strict=True):
                said += questions(turn) if turn else ("",)
                found[said, tools] = calls
    return found


def message_for(request, known, one_wrong_in):
    messages, said = request["messages"], questions(request["messages"])
    tools = tuple(tool["function"]["name"] for tool in request.get("tools", ()))
    calls = known.get((said, tools))
    if calls is None:
        roles = [message["role"] for message in reversed(messages)]
        made = roles[: roles.index("user")].count("assistant")
        calls = known[said, None][made : made + 1]
    calls = [{"name": call.name, "arguments": json.dumps(call.arguments)} for call in calls]
    if one_wrong_in and zlib.crc32(repr(said[:1]).encode()) % one_wrong_in == 0:
        is_irrelevant = not calls and (said, tools) in known
        calls = [{"name": "unasked", "arguments": "{}"}] if is_irrelevant else calls[1:]
    made = [{"id": f"call_{len(messages)}_{n}", "type": "function", "function": each} for n, each in enumerate(calls)]
    return {"role": "assistant", "content": None if calls else "That is all.", "tool_calls": made or None}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("venv", type=Path)
    parser.add_argument("--port", type=int)
    parser.add_argument("--delay", type=float, default=0)
    parser.add_argument("--one-wrong-in", type=int, default=0)
    given = parser.parse_args()
    known = answers(Data.find(given.venv)) | {(("Reply with the word OK.",), ()): []}

    async def complete(http):
        message = message_for(await http.json(), known, given.one_wrong_in)
        await asyncio.sleep(given.delay)
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if message["tool_calls"] else "stop"}
        return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 3}})

    app = web.Application(client_max_size=64 << 20)
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, host="127.0.0.1", port=given.port, access_log=None, print=None)


if __name__ == "__main__":
    main()
