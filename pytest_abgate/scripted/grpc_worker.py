"""Scripted or recorded tokens from a vLLM gRPC worker, for SMG without vLLM. It speaks smg-grpc-proto 0.4."""

import argparse
import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from smg_grpc_proto import vllm_engine_pb2 as messages
from smg_grpc_proto import vllm_engine_pb2_grpc as service

from . import model_facts, sampling
from .mailbox import Mailbox
from .model import Grammar, Model


class Written(NamedTuple):
    """The output for one request, before its token limit is applied."""

    ids: Sequence[int]
    chunk: int = 1
    was_cut: bool = False


class Worker(service.VllmEngineServicer):  # type: ignore[misc]
    """The gRPC service that answers SMG's requests with the tokens that a subclass chooses."""

    def __init__(self, folder: str, name: str) -> None:
        self._info: dict[str, Any] = {"model_path": folder, "served_model_name": name, "is_generation": True}

    async def write(self, request: Any) -> Written:
        raise NotImplementedError

    async def HealthCheck(self, request: Any, context: Any) -> Any:
        return messages.HealthCheckResponse(healthy=True)

    async def GetModelInfo(self, request: Any, context: Any) -> Any:
        return messages.GetModelInfoResponse(**self._info)

    async def Abort(self, request: Any, context: Any) -> Any:
        return messages.AbortResponse()

    async def Generate(self, request: Any, context: Any) -> AsyncIterator[Any]:
        prompt = request.tokenized.input_ids
        whole, size, was_cut = await self.write(request)
        output = whole[: request.sampling_params.max_tokens or None]
        if request.stream:
            for start in range(0, len(output), size):
                ids = output[start : start + size]
                chunk = messages.GenerateStreamChunk(
                    token_ids=ids, prompt_tokens=len(prompt), completion_tokens=start + len(ids)
                )
                yield messages.GenerateResponse(chunk=chunk)
        complete = messages.GenerateComplete(
            output_ids=output,
            finish_reason="stop" if output == whole and not was_cut else "length",
            prompt_tokens=len(prompt),
            completion_tokens=len(output),
        )
        yield messages.GenerateResponse(complete=complete)


class ScriptedWorker(Worker):
    """The worker that answers with the scripted model's tokens."""

    def __init__(self, folder: str, name: str) -> None:
        super().__init__(folder, name)
        self._model = Model.load(folder)

    async def write(self, request: Any) -> Written:
        asked, grammar = request.sampling_params, None
        if asked.WhichOneof("constraint"):
            grammar = Grammar(json.loads(asked.json_schema or "null"), asked.grammar_from_first_token)
        ids, chunk = self._model.generate(request.tokenized.input_ids, grammar)
        await asyncio.sleep(self._model.settings.delay)
        return Written(ids, chunk)


class PlaybackWorker(Worker):
    """The worker that answers with recorded tokens, and reports the prompt and the settings that it got."""

    def __init__(self, folder: str, name: str, mailbox: Mailbox) -> None:
        super().__init__(folder, name)
        self._info |= model_facts.for_a_gateway(Path(folder))
        self._mailbox = mailbox

    async def write(self, request: Any) -> Written:
        note, settings = self._mailbox.ordered(request.request_id), sampling.of_grpc(request.sampling_params)
        self._mailbox.report(request.request_id, request.tokenized.input_ids, note.output, settings)
        return Written(note.output.tolist(), was_cut=note.was_cut)


async def _serve(folder: str, name: str, port: int) -> None:
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1), ("grpc.so_reuseport", 0)])
    mailbox = Mailbox.from_environment()
    worker = PlaybackWorker(folder, name, mailbox) if mailbox else ScriptedWorker(folder, name)
    service.add_VllmEngineServicer_to_server(worker, server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--served-model-name", required=True)
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    asyncio.run(_serve(arguments.folder, arguments.served_model_name, arguments.port))
