"""A gRPC relay between SMG and its worker, which reports the token ids of each request that has a ticket.

SMG shows a client no ids, so this hop is the only place to get them. The relay passes bytes on as they are, errors
included, since SMG finds out which engine it has by trying each engine's health check.
"""

import argparse
import asyncio
import functools
import traceback
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import grpc
import smg_grpc_proto

from pytest_abgate.scripted import sampling
from pytest_abgate.scripted.mailbox import Mailbox

_VLLM, _SGLANG = "/vllm.grpc.engine.VllmEngine/Generate", "/sglang.grpc.scheduler.SglangScheduler/Generate"
_STUBS = {_VLLM: "vllm_engine_pb2", _SGLANG: "sglang_scheduler_pb2"}
_ANY_SIZE = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]
# SMG pings its workers far more often than gRPC allows by default.
_SERVER_OPTIONS = [*_ANY_SIZE, ("grpc.so_reuseport", 0), ("grpc.http2.max_ping_strikes", 0)]
_CHANNEL_OPTIONS = [*_ANY_SIZE, ("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 1000)]


class RelayedRequest:
    """Follows the responses to one `Generate` request, and reports its ids before the last response is passed on."""

    def __init__(self, method: str, stubs: ModuleType, request: bytes, mailbox: Mailbox) -> None:
        self._method, self._stubs, self._request, self._mailbox = method, stubs, request, mailbox
        self._streamed: list[int] = []

    def saw(self, data: bytes) -> None:
        """Take note of a response. Whatever goes wrong here costs the turn its recording, and never its answer."""
        try:
            response = self._stubs.GenerateResponse.FromString(data)
            self._streamed += response.chunk.token_ids
            if response.HasField("complete"):
                # In a stream, a real worker's last response holds only the ids of the last step.
                self._report(self._streamed or response.complete.output_ids)
        except Exception:
            traceback.print_exc()

    def _report(self, output: Sequence[int]) -> None:
        request = self._stubs.GenerateRequest.FromString(self._request)
        if request.sampling_params.n <= 1:
            settings = sampling.of_grpc(request.sampling_params) if self._method == _VLLM else None
            self._mailbox.report(request.request_id, request.tokenized.input_ids, output, settings)


class Relay(grpc.GenericRpcHandler):  # type: ignore[misc]
    """Serves every gRPC method by calling the same method of the worker. None of a worker's takes a stream."""

    def __init__(self, worker: Any, mailbox: Mailbox) -> None:
        self._worker, self._mailbox = worker, mailbox
        self._stubs: dict[str, ModuleType] = {}
        try:
            self._stubs = {key: getattr(smg_grpc_proto, name) for key, name in _STUBS.items()}
        except Exception:  # Stubs that do not fit the installed protobuf raise errors of their own.
            traceback.print_exc()

    def service(self, details: Any) -> Any:
        return grpc.unary_stream_rpc_method_handler(functools.partial(self._pass_on, details.method))

    async def _pass_on(self, method: str, request: bytes, context: Any) -> None:
        stubs = self._stubs.get(method)
        generation = RelayedRequest(method, stubs, request, self._mailbox) if stubs else None
        metadata = tuple(context.invocation_metadata())
        call = self._worker.unary_stream(method)(request, metadata=metadata, timeout=context.time_remaining())
        try:
            async for response in call:
                if generation:
                    generation.saw(response)
                await context.write(response)
        except grpc.aio.AioRpcError as error:
            await context.abort(error.code(), error.details() or "", tuple(error.trailing_metadata() or ()))
        finally:
            call.cancel()


async def _serve(worker: str, port: int, mailbox: str) -> None:
    async with grpc.aio.insecure_channel(worker.removeprefix("grpc://"), options=_CHANNEL_OPTIONS) as channel:
        server = grpc.aio.server(handlers=[Relay(channel, Mailbox(mailbox))], options=_SERVER_OPTIONS)
        server.add_insecure_port(f"127.0.0.1:{port}")
        await server.start()
        await server.wait_for_termination()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worker")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--mailbox", required=True)
    arguments = parser.parse_args()
    asyncio.run(_serve(arguments.worker, arguments.port, arguments.mailbox))
