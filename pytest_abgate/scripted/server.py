"""The scripted model over HTTP: the agent at `/v1`, and with playbooks `/user/v1` and `/judge/v1` too."""

import argparse
import asyncio
import gc
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aiohttp import web

from . import completions, customer, frontend, routed
from .card_making import generated_card
from .cue import TASK_HEADER
from .families import FAMILIES
from .mailbox import CANNOT_READ, HEADER, Mailbox
from .model import Model


def plain_model() -> Model:
    """Make a model that needs no folder, for answers that no parser reads, where any family will do."""
    return Model(generated_card(FAMILIES["qwen"]), Path())


def application(name: str, model: Model, playbooks: Mapping[str, Any], *, plain_words: bool = False) -> web.Application:
    mailbox = Mailbox.from_environment()

    def answer(request: Mapping[str, Any], party: str | None, headers: Mapping[str, str]) -> dict[str, Any]:
        task = headers.get(TASK_HEADER)
        if verdict := routed.classification(request, model.settings):
            output = verdict
        elif party is None or task is None or playbooks[task] is None:
            return frontend.agent_completion(request, model, mailbox, headers.get(HEADER, ""))
        elif party == "judge":
            output = customer.judge_turn(playbooks[task])
        else:
            turns_taken = sum(message["role"] == "assistant" for message in request["messages"])
            if plain_words:
                output = customer.plain_user_turn(playbooks[task], turns_taken)
            else:
                output = customer.user_turn(playbooks[task], f"{task}/{request.get('seed')}", turns_taken)
        return completions.completion(request, output, model, frontend.prompt_of(request, model))

    async def complete(http: web.Request) -> web.Response:
        try:
            request = await http.json()
            whole = answer(request, http.match_info.get("party"), http.headers)
        except frontend.UnreadableError as error:
            return web.json_response({"error": {"message": str(error)}}, status=CANNOT_READ)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return web.json_response({"error": {"message": f"not a usable request: {error!r}"}}, status=400)
        await asyncio.sleep(model.settings.delay)
        if routed.suffers("errors", request, model.settings):
            return web.json_response({"error": {"message": "a scripted failure"}}, status=500)
        if request.get("stream"):
            return web.Response(text="".join(completions.events(whole)), content_type="text/event-stream")
        return web.json_response(whole)

    async def models(http: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": name, "object": "model", "owned_by": "abgate"}]})

    app = web.Application(client_max_size=64 << 20)
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_post("/{party:agent|user|judge}/v1/chat/completions", complete)
    app.router.add_get("/v1/models", models)
    app.router.add_get("/health", models)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--served-model-name", default="scripted")
    parser.add_argument("--playbooks", type=Path)
    parser.add_argument("--plain-words", action="store_true", help="the user writes sentences, and no cues")
    parser.add_argument("--port", type=int, required=True)
    given = parser.parse_args()
    books = json.loads(given.playbooks.read_text()) if given.playbooks else {}
    loaded = Model.load(given.folder) if given.folder else plain_model()
    served = application(given.served_model_name, loaded, books, plain_words=given.plain_words)
    gc.freeze()
    web.run_app(served, host="127.0.0.1", port=given.port, access_log=None, shutdown_timeout=0.1, backlog=1024)
