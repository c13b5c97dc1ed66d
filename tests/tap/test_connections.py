"""Connections to an arm are kept, and closing an idle one is never held against the arm."""

import asyncio

from aiohttp import test_utils, web

from pytest_abgate.store.secrets import Secrets
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Endpoint
from pytest_abgate.tap.health import Health
from pytest_abgate.wire.chat import CHAT


def ask(times, drops, *, reuses_connections=True):
    """Return the answers, and the number of connections. `drops` gets a request's number, overall and on its own."""
    connections = []

    async def model(request):
        connections.append(request.transport)
        if drops(len(connections), connections.count(request.transport)):
            request.transport.abort()
        return web.Response(body=b"{}")

    async def main():
        app = web.Application()
        app.router.add_post("/v1/chat/completions", model)
        client = Client(Secrets())
        async with test_utils.TestServer(app, host="127.0.0.1") as server:
            endpoint = Endpoint("m", str(server.make_url("/v1")), reuses_connections=reuses_connections)
            arm = Health(client, endpoint, 300)
            answers = [await arm.ask(b"{}", 300, CHAT) for _ in range(times)]
        await client.close()
        return answers

    return asyncio.run(main()), len(set(connections))


def test_requests_share_a_connection():
    answers, connections = ask(20, lambda overall, on_its_connection: False)

    assert [answer.status for answer in answers] == [200] * 20
    assert connections < 10


def test_a_server_that_drops_kept_connections_has_no_fault_and_its_retry_is_counted(in_process):
    answers, _ = ask(6, lambda overall, on_its_connection: on_its_connection > 1)

    assert [(answer.status, answer.connection_error) for answer in answers] == [(200, None)] * 6
    assert sum(answer.retries for answer in answers) == 1


def test_every_reset_after_the_first_is_a_fault(in_process):
    answers, _ = ask(6, lambda overall, on_its_connection: overall % 2)

    assert [answer.connection_error is not None for answer in answers] == [False, *[True] * 5]


def test_without_reuse_the_first_reset_is_a_fault_too(in_process):
    (answer,), _ = ask(1, lambda overall, on_its_connection: overall == 1, reuses_connections=False)

    assert answer.connection_error
