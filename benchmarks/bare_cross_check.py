"""The least that a cross-check of SMG has to do: start a worker and SMG, and send each request once.

It reads one line of JSON for each turn, with the `request` and the `output` ids. It compares and saves nothing.
"""

import argparse
import asyncio
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import aiohttp
import grpc
from smg_grpc_proto import vllm_engine_pb2_grpc

from pytest_abgate.host.ports import Ports
from pytest_abgate.scripted.grpc_worker import Output, Worker
from pytest_abgate.stacks.smg import PLAYBACK_TREE_TOKENS

SLOTS = 16
START_SECONDS = 120


class BareWorker(Worker):
    """Finds a request's output by the number with which the request's id starts."""

    def __init__(self, folder: str, name: str, turns: list[dict[str, Any]]) -> None:
        defaults = {"reasoning_parser": "", "generation_config": "auto", "override_generation_config": {}}
        super().__init__(argparse.Namespace(folder=folder, served_model_name=name, **defaults))
        self._turns = turns

    async def write(self, request: Any) -> Output:
        output: list[int] = self._turns[int(request.request_id.split("-")[0])]["output"]
        return Output(steps=[output])


async def send(session: aiohttp.ClientSession, turns: Iterator[tuple[int, dict[str, Any]]]) -> None:
    for number, turn in turns:
        headers = {"x-request-id": f"{number}-bare", "content-type": "application/json"}
        async with session.post("/v1/chat/completions", data=turn["request"], headers=headers) as response:
            assert (await response.json())["choices"]


async def wait_until_ready(session: aiohttp.ClientSession, turn: dict[str, Any]) -> None:
    while True:
        try:
            return await send(session, enumerate([turn]))
        except (aiohttp.ClientError, KeyError):
            await asyncio.sleep(0.05)


async def main(file: str, folder: str, *parser_flags: str) -> None:
    turns = [json.loads(line) for line in Path(file).read_bytes().splitlines()]
    ports, server = Ports(), grpc.aio.server()
    worker_port, port, metrics_port = ports.take(), ports.take(), ports.take()
    worker = BareWorker(folder, json.loads(turns[0]["request"])["model"], turns)
    vllm_engine_pb2_grpc.add_VllmEngineServicer_to_server(worker, server)
    server.add_insecure_port(f"127.0.0.1:{worker_port}")
    await server.start()
    flags = [f"--model-path={folder}", f"--worker-urls=grpc://127.0.0.1:{worker_port}", *parser_flags]
    flags += ["--host=127.0.0.1", f"--port={port}", "--prometheus-host=127.0.0.1", f"--prometheus-port={metrics_port}"]
    flags.append(f"--max-tree-size={PLAYBACK_TREE_TOKENS}")
    smg = await asyncio.create_subprocess_exec(Path(sys.executable).with_name("smg"), "launch", *flags)
    try:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
            await asyncio.wait_for(wait_until_ready(session, turns[0]), START_SECONDS)
            queue = enumerate(turns)
            await asyncio.gather(*(send(session, queue) for _ in range(SLOTS)))
    finally:
        smg.kill()
        await smg.wait()
        await server.stop(None)
    print(f"{len(turns)} turns were answered")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
