"""Scripted tokens from a Dynamo worker. It runs in Dynamo's environment, and was written against Dynamo 1.6."""

import argparse
import asyncio
from array import array
from collections.abc import AsyncIterator, Sequence
from typing import Any

from . import sampling
from .generation import CHOSEN_LOGPROB, likeliest_tokens
from .model import CONTEXT_LENGTH
from .own_limit import driving
from .small_engine import Asked, SmallEngine

Json = dict[str, Any]


class Worker:
    """Answers the frontend's requests as Dynamo's vLLM worker does."""

    def __init__(self, folder: str, *, has_reasoning_parser: bool) -> None:
        self._engine = SmallEngine(folder)
        self._has_reasoning_parser = has_reasoning_parser

    async def generate(self, request: Json) -> AsyncIterator[Json]:
        asked = self._asked(request)
        await asyncio.sleep(self._engine.model.settings.delay)
        steps, finish, matched = self._engine.write(asked)
        choices = request["sampling_options"].get("n") or 1
        wanted = (request.get("output_options") or {}).get("logprobs")
        prompt, output = len(asked.prompt), sum(map(len, steps)) * choices
        usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
        for number, ids in enumerate(steps, start=1):
            for index in range(choices):
                chunk = {"index": index, "token_ids": ids} | self._logprobs(ids, wanted)
                if number == len(steps):
                    chunk |= {"finish_reason": finish, "stop_reason": matched, "completion_usage": usage}
                yield chunk

    def _asked(self, request: Json) -> Asked:
        """Read a request. Dynamo's frontend looks for stop strings by itself."""
        ids, stops = request["token_ids"], request["stop_conditions"]
        reasoning_ended = request.get("reasoning_ended") or (request.get("extra_args") or {}).get("reasoning_ended")
        prompt = ids if isinstance(ids, list) else array("i", bytes(ids))
        return Asked(
            prompt=prompt,
            settings=sampling.of_dynamo(request, CONTEXT_LENGTH - len(prompt)),
            grammar_waits=self._has_reasoning_parser and not reasoning_ended,
            max_tokens=stops.get("max_tokens"),
            stop_token_ids=[*(stops.get("stop_token_ids") or ()), *(stops.get("stop_token_ids_hidden") or ())],
        )

    def _logprobs(self, ids: Sequence[int], wanted: int | None) -> Json:
        if wanted is None:
            return {}
        decode = self._engine.model.vocabulary.decode
        tops = [
            [
                {"rank": rank, "token_id": other, "token": decode([other]), "logprob": logprob}
                for rank, (other, logprob) in enumerate(likeliest_tokens(token, max(wanted, 1)), start=1)
            ]
            for token in ids
        ]
        return {"log_probs": [CHOSEN_LOGPROB] * len(ids), "top_logprobs": tops}


async def _serve(given: argparse.Namespace) -> None:
    from dynamo.llm import ModelInput, ModelRuntimeConfig, ModelType, WorkerType, register_model
    from dynamo.runtime import DistributedRuntime

    worker = Worker(given.folder, has_reasoning_parser=bool(given.reasoning_parser))
    runtime = DistributedRuntime(asyncio.get_running_loop(), "file", "tcp", event_plane="zmq")
    endpoint = runtime.endpoint("dynamo.backend.generate")
    config = ModelRuntimeConfig()
    config.tool_call_parser, config.reasoning_parser = given.dyn_tool_call_parser, given.dyn_reasoning_parser
    await register_model(
        ModelInput.Tokens,
        ModelType.Chat,
        endpoint,
        given.folder,
        given.served_model_name,
        worker_type=WorkerType.Aggregated,
        runtime_config=config,
        custom_template_path=given.custom_jinja_template,
        ignore_weights=True,
    )
    await endpoint.serve_endpoint(worker.generate)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--served-model-name", required=True)
    for flag in ("--dyn-tool-call-parser", "--dyn-reasoning-parser", "--custom-jinja-template", "--reasoning-parser"):
        parser.add_argument(flag)
    with driving("Dynamo"):
        asyncio.run(_serve(parser.parse_args()))
