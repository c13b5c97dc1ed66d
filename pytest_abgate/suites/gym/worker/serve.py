"""Runs the domains' servers."""

import asyncio
import base64
import contextvars
import gc
import importlib
import json
import os
import runpy
import sys
import traceback
from typing import Any, NoReturn

from .environment import MODEL_CODE, MODELS, TAP, Environment, Json

_HEADER = "x-abgate-episode"
_episode: contextvars.ContextVar[str | None] = contextvars.ContextVar("episode", default=None)


async def _interrupt_stalls() -> None:
    """Fail a request that keeps the server's event loop from this task, and so from every other episode."""
    while True:
        with MODEL_CODE["interrupted_when_slow"]():
            await asyncio.sleep(1)


def _name_episodes() -> None:
    """Patch Gym, so that requests between its servers name their episode, and model calls go to its channel."""
    import uvicorn
    from nemo_gym import openai_utils, server_utils
    from nemo_gym.base_responses_api_agent import SimpleResponsesAPIAgent
    from nemo_gym.rollout_correlation import current_rollout_id

    run, send, ask_model = uvicorn.run, server_utils._request_with_retries, openai_utils.request

    def run_naming(app: Any, **options: Any) -> None:
        watchdogs: list[asyncio.Task[None]] = []

        async def named(scope: Json, receive: Any, respond: Any) -> None:
            if not watchdogs:
                watchdogs.append(asyncio.create_task(_interrupt_stalls()))
            _episode.set(dict(scope.get("headers", ())).get(_HEADER.encode(), b"").decode() or None)
            await app(scope, receive, respond)

        run(named, **options)

    async def send_named(method: str, url: str, **options: Any) -> Any:
        if (episode := _episode.get()) and str(url).startswith("http://127.0.0.1:"):
            options["headers"] = {**(options.get("headers") or {}), _HEADER: episode}
        return await send(method, url, **options)

    async def ask_tap(*, url: str, **options: Any) -> Any:
        if url.startswith(TAP):
            # An agent that hands its model's address to another program names the episode in that address.
            if not (episode := _episode.get() or current_rollout_id()):
                raise RuntimeError("a model was called outside any rollout, so the call belongs to no episode")
            channel_url, models = json.loads(base64.urlsafe_b64decode(episode + "=="))
            url = f"{channel_url}/{url.removeprefix(TAP)}"
            options["json"]["model"] = models[url.removeprefix(channel_url).split("/")[1]]
        return await ask_model(url=url, **options)

    uvicorn.run, server_utils._request_with_retries, openai_utils.request = run_naming, send_named, ask_tap
    SimpleResponsesAPIAgent._capture_correlation_enabled = lambda self: True


def _deployment(environment: Environment, ports: list[int], job: Json) -> Json:
    """Build Gym's whole configuration for one domain. The agent has the first port."""
    limits = environment.servers[environment.agent][2]
    if job["max_steps_given"] or not limits.get("max_steps"):
        limits["max_steps"] = job["max_steps"]
    policy = {"sampling_overrides": job["sampling"], **environment.written["policy_model"][MODELS]["vllm_model"]}
    for party in environment.parties:
        # By default Gym sends earlier reasoning under two names at once, which SMG 1.13 refuses.
        usual = {
            "return_token_id_information": False,
            "uses_reasoning_parser": True,
            "reasoning_field": "reasoning_content",
        }
        address = {"entrypoint": "app.py", "base_url": f"{TAP}{party}/v1", "api_key": "none", "model": party}
        own = policy if party == "agent" else {}
        environment.servers[f"abgate_{party}"] = (MODELS, "vllm_model", usual | own | address)
    config = {name: value for name, value in environment.written.items() if not isinstance(value, dict)}
    config |= {"dry_run": False, "head_server": {"host": "127.0.0.1", "port": 1}}
    for (name, (kind, implementation, own)), port in zip(environment.servers.items(), ports, strict=True):
        # More workers would be new interpreters, without our changes.
        config[name] = {kind: {implementation: {**own, "host": "127.0.0.1", "port": port, "num_workers": None}}}
    return config


def _become(environment: Environment, name: str, config: Json) -> NoReturn:
    """Run one server in this forked process, and exit when the server ends."""
    try:
        os.environ.update(NEMO_GYM_CONFIG_DICT=json.dumps(config), NEMO_GYM_CONFIG_PATH=name)
        from nemo_gym.global_config import get_global_config_dict

        get_global_config_dict()
        script = environment.entrypoint(name)
        os.chdir(environment.folder(name))
        sys.path.insert(0, str(script.parent))
        runpy.run_path(str(script), run_name="__main__")
    except BaseException as error:
        traceback.print_exc()
        print(f"error: [{environment.domain}] {name}: {type(error).__name__}: {error}".splitlines()[0], file=sys.stderr)
    sys.stderr.flush()
    os._exit(1)


def serve(job: Json) -> NoReturn:
    """Run all the servers until any of them ends.

    Gym is imported once and each server is forked, which costs a fifth of what a new process would.
    """
    _name_episodes()
    importlib.import_module(f"{MODELS}.vllm_model.app")
    importlib.import_module("nemo_gym.base_resources_server")
    gc.freeze()
    children = {}
    for domain, ports in job["ports"].items():
        environment = Environment(domain, job["config"])
        config = _deployment(environment, ports, job)
        for name in environment.servers:
            child = os.fork()
            if child == 0:
                _become(environment, name, config)
            children[child] = name
    pid, status = os.wait()
    print(f"{children[pid]} ended with {os.waitstatus_to_exitcode(status)}", flush=True)
    os._exit(1)
