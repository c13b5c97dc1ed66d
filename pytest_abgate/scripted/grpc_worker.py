"""The scripted model as a vLLM gRPC worker, for SMG without vLLM. It speaks smg-grpc-proto 0.4."""

import argparse
import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from smg_grpc_proto import vllm_engine_pb2 as messages
from smg_grpc_proto import vllm_engine_pb2_grpc as service

from .model import Model


class Worker(service.VllmEngineServicer):  # type: ignore[misc]
    def __init__(self, folder: str, name: str) -> None:
        self._folder = folder
        self._name = name
        self._model = Model(folder)

    async def HealthCheck(self, request: Any, context: Any) -> Any:
        return messages.HealthCheckResponse(healthy=True)

    async def GetModelInfo(self, request: Any, context: Any) -> Any:
        return messages.GetModelInfoResponse(model_path=self._folder, served_model_name=self._name, is_generation=True)

    async def Abort(self, request: Any, context: Any) -> Any:
        return messages.AbortResponse()

    async def Generate(self, request: Any, context: Any) -> AsyncIterator[Any]:
        prompt = request.tokenized.input_ids
        whole = self._model.generate(prompt)
        output = whole[: request.sampling_params.max_tokens or None]
        await asyncio.sleep(self._model.settings.delay)
        for count, token in enumerate(output if request.stream else (), start=1):
            chunk = messages.GenerateStreamChunk(token_ids=[token], prompt_tokens=len(prompt), completion_tokens=count)
            yield messages.GenerateResponse(chunk=chunk)
        complete = messages.GenerateComplete(
            output_ids=output,
            finish_reason="stop" if output == whole else "length",
            prompt_tokens=len(prompt),
            completion_tokens=len(output),
        )
        yield messages.GenerateResponse(complete=complete)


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
