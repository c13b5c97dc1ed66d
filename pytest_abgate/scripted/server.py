"""The scripted model over HTTP: the agent at `/v1`, and with playbooks `/user/v1` and `/judge/v1` too."""

import argparse
import asyncio
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aiohttp import web

from . import customer, frontend
from .agent import Output, Settings, answer
from .cue import TASK_HEADER, last_cue
from .families import FAMILIES
from .family import Family


def agent_output(request: Mapping[str, Any], settings: Settings) -> Output:
    turns_taken = 0
    for message in reversed(request["messages"]):
        if message["role"] == "user" and (cue := last_cue(str(message.get("content")))[0]):
            return answer(cue, turns_taken, settings)
        turns_taken += message["role"] == "assistant"
    return answer(None, 0, settings)


def application(name: str, family: Family, settings: Settings, playbooks: Mapping[str, Any]) -> web.Application:
    async def complete(http: web.Request) -> web.Response:
        party, task = http.match_info.get("party"), http.headers.get(TASK_HEADER)
        try:
            request = await http.json()
            if party is None or task is None:
                output = agent_output(request, settings)
                await asyncio.sleep(settings.delay)
            elif party == "judge":
                output = customer.judge_turn(playbooks[task])
            else:
                turns_taken = sum(message["role"] == "assistant" for message in request["messages"])
                output = customer.user_turn(playbooks[task], f"{task}/{request.get('seed')}", turns_taken)
            whole = frontend.completion(request, output, family)
        except (ValueError, LookupError, TypeError) as error:
            return web.json_response({"error": {"message": f"not a usable request: {error!r}"}}, status=400)
        if request.get("stream"):
            return web.Response(text="".join(frontend.events(whole)), content_type="text/event-stream")
        return web.json_response(whole)

    async def models(http: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": name, "object": "model", "owned_by": "abgate"}]})

    app = web.Application(client_max_size=64 << 20)
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_post("/{party:user|judge}/v1/chat/completions", complete)
    app.router.add_get("/v1/models", models)
    app.router.add_get("/health", models)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--served-model-name", default="scripted")
    parser.add_argument("--family", choices=FAMILIES, default="qwen")
    parser.add_argument("--playbooks", type=Path)
    parser.add_argument("--port", type=int, required=True)
    given = parser.parse_args()
    books = json.loads(given.playbooks.read_text()) if given.playbooks else {}
    served = application(given.served_model_name, FAMILIES[given.family], Settings.from_environment(), books)
    web.run_app(served, host="127.0.0.1", port=given.port, access_log=None, shutdown_timeout=0.1, backlog=1024)
