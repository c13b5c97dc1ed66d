"""The scripted model as a vLLM gRPC worker, for SMG without vLLM. It speaks smg-grpc-proto 0.4."""

import argparse
import asyncio
import json
from collections.abc import AsyncIterator
from typing import Any

import grpc
from smg_grpc_proto import vllm_engine_pb2 as messages
from smg_grpc_proto import vllm_engine_pb2_grpc as service

from .model import Grammar, Model


class Worker(service.VllmEngineServicer):  # type: ignore[misc]
    """The gRPC service that answers SMG's requests with the scripted model's tokens."""

    def __init__(self, folder: str, name: str) -> None:
        self._folder = folder
        self._name = name
        self._model = Model.load(folder)

    async def HealthCheck(self, request: Any, context: Any) -> Any:
        return messages.HealthCheckResponse(healthy=True)

    async def GetModelInfo(self, request: Any, context: Any) -> Any:
        return messages.GetModelInfoResponse(model_path=self._folder, served_model_name=self._name, is_generation=True)

    async def Abort(self, request: Any, context: Any) -> Any:
        return messages.AbortResponse()

    async def Generate(self, request: Any, context: Any) -> AsyncIterator[Any]:
        prompt, sampling = request.tokenized.input_ids, request.sampling_params
        whole, size = self._model.generate(prompt, _grammar(sampling))
        output = whole[: sampling.max_tokens or None]
        await asyncio.sleep(self._model.settings.delay)
        if request.stream:
            for start in range(0, len(output), size):
                ids = output[start : start + size]
                chunk = messages.GenerateStreamChunk(
                    token_ids=ids, prompt_tokens=len(prompt), completion_tokens=start + len(ids)
                )
                yield messages.GenerateResponse(chunk=chunk)
        complete = messages.GenerateComplete(
            output_ids=output,
            finish_reason="stop" if output == whole else "length",
            prompt_tokens=len(prompt),
            completion_tokens=len(output),
        )
        yield messages.GenerateResponse(complete=complete)


def _grammar(sampling: Any) -> Grammar | None:
    if sampling.WhichOneof("constraint") is None:
        return None
    return Grammar(json.loads(sampling.json_schema or "null"), sampling.grammar_from_first_token)


async def _serve(folder: str, name: str, port: int) -> None:
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1), ("grpc.so_reuseport", 0)])
    service.add_VllmEngineServicer_to_server(Worker(folder, name), server)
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
