"""Scripted or recorded tokens from a vLLM gRPC worker, for SMG without vLLM. It speaks smg-grpc-proto 0.4."""

import argparse
import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

import grpc
from smg_grpc_proto import vllm_engine_pb2 as messages
from smg_grpc_proto import vllm_engine_pb2_grpc as service

from . import model_facts, sampling
from .generation import CHOSEN_LOGPROB, likeliest_tokens
from .mailbox import Mailbox
from .small_engine import Asked, Output, SmallEngine


class Worker(service.VllmEngineServicer):  # type: ignore[misc]
    """The gRPC service that answers SMG's requests with the tokens that a subclass chooses."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self._info = {"model_path": flags.folder, "served_model_name": flags.served_model_name, "is_generation": True}
        self._info |= model_facts.for_a_gateway(
            Path(flags.folder), flags.generation_config, flags.override_generation_config
        )
        self._reasoning_parser = flags.reasoning_parser

    async def write(self, request: Any) -> Output:
        raise NotImplementedError

    async def HealthCheck(self, request: Any, context: Any) -> Any:
        return messages.HealthCheckResponse(healthy=True)

    async def GetModelInfo(self, request: Any, context: Any) -> Any:
        return messages.GetModelInfoResponse(**self._info)

    async def GetServerInfo(self, request: Any, context: Any) -> Any:
        # SMG shapes the grammar of a forced call by where the engine will start to apply it.
        start = "after_reasoning" if self._reasoning_parser else "first_token"
        parser = self._reasoning_parser
        return messages.GetServerInfoResponse(engine_reasoning_parser=parser, constrained_decoding_start=start)

    async def Abort(self, request: Any, context: Any) -> Any:
        return messages.AbortResponse()

    async def Generate(self, request: Any, context: Any) -> AsyncIterator[Any]:
        asked, prompt_tokens = request.sampling_params, len(request.tokenized.input_ids)
        steps, finish, matched = await self.write(request)
        choices, output = range(asked.n or 1), [token for step in steps for token in step]
        for ids in steps if request.stream else ():
            for index in choices:
                counts = {"prompt_tokens": prompt_tokens, "completion_tokens": len(ids), "index": index}
                chunk = messages.GenerateStreamChunk(token_ids=ids, output_logprobs=_logprobs(ids, asked), **counts)
                yield messages.GenerateResponse(chunk=chunk)
        # As vLLM's worker does, a stream ends by repeating only its last step.
        last = steps[-1] if request.stream and steps else output
        for index in choices:
            complete = messages.GenerateComplete(
                output_ids=last,
                output_logprobs=_logprobs(last, asked),
                finish_reason=finish,
                prompt_tokens=prompt_tokens,
                completion_tokens=len(last),
                index=index,
                matched_token_id=matched if isinstance(matched, int) else None,
                matched_stop_str=matched if isinstance(matched, str) else None,
            )
            yield messages.GenerateResponse(complete=complete)


def _logprobs(ids: Sequence[int], asked: Any) -> Any:
    if not asked.HasField("logprobs"):
        return None
    tops = [dict(likeliest_tokens(token, asked.logprobs)) for token in ids] if asked.logprobs else []
    return messages.OutputLogProbs(
        token_ids=ids,
        token_logprobs=[CHOSEN_LOGPROB] * len(ids),
        top_logprobs=[messages.TopLogProbs(token_ids=top.keys(), values=top.values()) for top in tops],
    )


class ScriptedWorker(Worker):
    """The worker that answers with the scripted model's tokens."""

    def __init__(self, flags: argparse.Namespace) -> None:
        super().__init__(flags)
        self._engine = SmallEngine(flags.folder)

    async def write(self, request: Any) -> Output:
        given = request.sampling_params
        asked = Asked(
            prompt=request.tokenized.input_ids,
            settings=sampling.of_grpc(given),
            grammar_waits=bool(self._reasoning_parser) and not given.grammar_from_first_token,
            max_tokens=given.max_tokens,
            stop_token_ids=given.stop_token_ids,
            stop=given.stop,
        )
        await asyncio.sleep(self._engine.model.settings.delay)
        return self._engine.write(asked)


class PlaybackWorker(Worker):
    """The worker that answers with recorded tokens, and reports the prompt and the settings that it got."""

    def __init__(self, flags: argparse.Namespace, mailbox: Mailbox) -> None:
        super().__init__(flags)
        self._mailbox = mailbox

    async def write(self, request: Any) -> Output:
        note, settings = self._mailbox.ordered(request.request_id), sampling.of_grpc(request.sampling_params)
        self._mailbox.report(request.request_id, request.tokenized.input_ids, note.output, settings)
        output = note.output[: request.sampling_params.max_tokens or None]
        was_cut = note.was_cut or output != note.output
        return Output([[token] for token in output], "length" if was_cut else "stop")


async def _serve(flags: argparse.Namespace) -> None:
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1), ("grpc.so_reuseport", 0)])
    mailbox = Mailbox.from_environment()
    worker = PlaybackWorker(flags, mailbox) if mailbox else ScriptedWorker(flags)
    service.add_VllmEngineServicer_to_server(worker, server)
    server.add_insecure_port(f"127.0.0.1:{flags.port}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--served-model-name", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--reasoning-parser", default="")
    parser.add_argument("--generation-config", default="auto")
    parser.add_argument("--override-generation-config", type=json.loads, default={})
    asyncio.run(_serve(parser.parse_args()))
