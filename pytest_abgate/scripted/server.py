"""The scripted model over HTTP: the agent or a router's models at `/v1`, and the user and the judge beside it."""

import argparse
import asyncio
import gc
import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aiohttp import web

from . import frontend
from .agent import Settings
from .cue import TASK_HEADER, Cue, Output, ToolCall
from .families import FAMILIES
from .folder import generated_card
from .frontend import cue_of, stream_events, whole_completion
from .mailbox import CANNOT_READ, HEADER, Mailbox
from .model import Model

_USER_STOP = "###STOP###"


def plain_model() -> Model:
    """Make a model that needs no folder, for answers that no parser reads, where any family will do."""
    return Model(generated_card(FAMILIES["qwen"]), Path())


def application(name: str, model: Model, playbooks: Mapping[str, Any], *, plain_words: bool = False) -> web.Application:
    mailbox = Mailbox.from_environment()

    def answer(request: Mapping[str, Any], party: str | None, headers: Mapping[str, str]) -> dict[str, Any]:
        task = headers.get(TASK_HEADER)
        if verdict := router_classification(request, model.settings):
            output = verdict
        elif party is None or task is None or playbooks[task] is None:
            return frontend.agent_completion(request, model, mailbox, headers.get(HEADER, ""))
        elif party == "judge":
            output = _judge_turn(playbooks[task])
        else:
            turns_taken = sum(message["role"] == "assistant" for message in request["messages"])
            if plain_words:
                output = _plain_user_turn(playbooks[task], turns_taken)
            else:
                output = user_turn(playbooks[task], f"{task}/{request.get('seed')}", turns_taken)
        return whole_completion(request, output, model, frontend.prompt_of(request, model))

    async def complete(http: web.Request) -> web.Response:
        try:
            request = await http.json()
            whole = answer(request, http.match_info.get("party"), http.headers)
        except frontend.UnreadableError as error:
            return web.json_response({"error": {"message": str(error)}}, status=CANNOT_READ)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return web.json_response({"error": {"message": f"not a usable request: {error!r}"}}, status=400)
        await asyncio.sleep(model.settings.delay)
        if _routed_model_suffers("errors", request, model.settings):
            return web.json_response({"error": {"message": "a scripted failure"}}, status=500)
        if request.get("stream"):
            return web.Response(text="".join(stream_events(whole)), content_type="text/event-stream")
        return web.json_response(whole)

    async def models(http: web.Request) -> web.Response:
        return web.json_response({"object": "list", "data": [{"id": name, "object": "model", "owned_by": "abgate"}]})

    app = web.Application(client_max_size=64 << 20)
    app.router.add_post("/v1/chat/completions", complete)
    app.router.add_post("/{party:agent|user|judge}/v1/chat/completions", complete)
    app.router.add_get("/v1/models", models)
    app.router.add_get("/health", models)
    return app


def user_turn(playbook: Mapping[str, Any], cue_id: str, turns_taken: int) -> Output:
    """Return the user's next output. It makes the task's expected user calls, and cues the agent to make the rest."""
    steps: list[Output | tuple[ToolCall, ...]] = []
    numbers = itertools.count()
    for by_user, group in itertools.groupby(playbook["actions"], key=lambda action: action["by_user"]):
        calls = tuple(ToolCall(action["name"], action["arguments"], next(numbers)) for action in group)
        if by_user:
            steps += [Output(calls=(call,)) for call in calls]
        else:
            steps.append(calls)
    if not steps or isinstance(steps[-1], Output):
        steps.append(())
    if turns_taken >= len(steps):
        return Output(text=f"Thank you. {_USER_STOP}")
    step = steps[turns_taken]
    if isinstance(step, Output):
        return step
    say = " ".join(playbook["say"]) if turns_taken == len(steps) - 1 else ""
    return Output(text=str(Cue(f"{cue_id}/{turns_taken}", step, say)))


def _plain_user_turn(playbook: Mapping[str, Any], turns_taken: int) -> Output:
    """Return the user's next output for an agent with real weights, which knows no cues. It takes one action a turn."""
    if turns_taken >= len(playbook["actions"]):
        return Output(text=f"Thank you. {_USER_STOP}" if turns_taken else "Hello. What can you do for me?")
    action = playbook["actions"][turns_taken]
    if action["by_user"]:
        return Output(calls=(ToolCall(action["name"], action["arguments"], turns_taken),))
    arguments = ", ".join(f"{name} {json.dumps(value)}" for name, value in action["arguments"].items())
    return Output(text=f"Please call the tool {action['name']} with {arguments or 'no arguments'}.")


def _judge_turn(playbook: Mapping[str, Any]) -> Output:
    """Return a judgement that agrees with every assertion, so that the harness's other checks decide the reward."""
    results = [
        {"expectedOutcome": assertion, "reasoning": "Scripted.", "metExpectation": True}
        for assertion in playbook["assertions"]
    ]
    return Output(text=json.dumps({"results": results}))


def _routed_model_suffers(event: str, request: Mapping[str, Any], settings: Settings) -> bool:
    """Whether this request draws the named model's `errors` or `junk` event. A probe never does."""
    model = str(request.get("model"))
    if not (rate := settings.models.get(model, {}).get(event)):
        return False
    cue, step = cue_of(request)
    return cue is not None and settings.draw(cue, step, f"{model}/{event}") < rate


def router_classification(request: Mapping[str, Any], settings: Settings) -> Output | None:
    """Answer Switchyard's question of how likely the weak model is to cope. Any other request gives None."""
    schema = (request.get("response_format") or {}).get("json_schema") or {}
    if schema.get("name") != "CapabilityClassifierDecision":
        return None
    if _routed_model_suffers("junk", request, settings):
        return Output(text="It depends.")
    cue, _ = cue_of(request)
    chance = settings.chance_of_the_weak_model(cue) if cue else 0.0
    verdict = {"crux": "Scripted.", "primary_rule": "SUP-1", "capability_boundary": "supported", "p_solve": chance}
    return Output(text=json.dumps(verdict))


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
