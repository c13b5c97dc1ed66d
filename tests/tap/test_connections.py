"""Connections to an arm are kept, and closing an idle one is never held against the arm."""

import asyncio
import contextlib
from collections import Counter

import pytest
from aiohttp import test_utils, web

from pytest_abgate.store.secrets import Secrets
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Endpoint
from pytest_abgate.tap.health import Health
from pytest_abgate.wire.chat import CHAT


@contextlib.asynccontextmanager
async def serving(model):
    app, client = web.Application(), Client(Secrets())
    app.router.add_post("/v1/chat/completions", model)
    async with test_utils.TestServer(app, host="127.0.0.1") as server:
        yield client, str(server.make_url("/v1"))
    await client.close()


def ask(times, drops, *, reuses_connections=True):
    """Return the answers, and the number of connections. `drops` gets a request's number, overall and on its own."""
    connections = []

    async def model(request):
        connections.append(request.transport)
        if drops(len(connections), connections.count(request.transport)):
            request.transport.abort()
        return web.Response(body=b"{}")

    async def main():
        async with serving(model) as (client, url):
            arm = Health(client, Endpoint("m", url, reuses_connections=reuses_connections), 300)
            return [await arm.ask(b"{}", 300, CHAT) for _ in range(times)]

    return asyncio.run(main()), len(set(connections))


def test_requests_share_a_connection():
    answers, connections = ask(20, lambda overall, on_its_connection: False)

    assert [answer.status for answer in answers] == [200] * 20
    assert connections < 10


def test_a_probe_that_is_reset_while_the_arm_starts_does_not_end_the_sharing():
    connections = []

    async def model(request):
        connections.append(request.transport)
        if len(connections) == 1:
            request.transport.abort()
        return web.Response(body=b"{}")

    async def main():
        async with serving(model) as (client, url):
            arm = Health(client, Endpoint("m", url), 300)
            assert (await arm.probe(300)).retryable
            for _ in range(20):
                await arm.ask(b"{}", 300, CHAT)

    asyncio.run(main())

    assert len(set(connections)) < 10


def test_a_server_that_drops_kept_connections_has_no_fault_and_its_retry_is_counted(in_process):
    answers, _ = ask(6, lambda overall, on_its_connection: on_its_connection > 1)

    assert [(answer.status, answer.connection_error) for answer in answers] == [(200, None)] * 6
    assert sum(answer.retries for answer in answers) == 1


def test_every_reset_after_that_of_a_kept_connection_is_a_fault(in_process):
    answers, _ = ask(6, lambda overall, on_its_connection: overall % 2 == 0)

    assert [answer.connection_error is not None for answer in answers] == [False, False, True, True, True, True]


def test_the_reset_of_a_new_connection_is_a_fault(in_process):
    answers, _ = ask(6, lambda overall, on_its_connection: overall % 2)

    assert [answer.connection_error is not None for answer in answers] == [True] * 6


def test_without_reuse_a_later_request_s_first_reset_is_a_fault_too(in_process):
    (_, answer), _ = ask(2, lambda overall, on_its_connection: overall == 2, reuses_connections=False)

    assert answer.connection_error


@pytest.mark.parametrize(("can_have_outages", "faults"), [(True, 1), (False, 6)])
def test_resets_that_come_together_count_once_only_where_they_may_be_an_outage(in_process, can_have_outages, faults):
    tries, all_have_retried = Counter(), asyncio.Event()

    async def model(request):
        body = await request.read()
        tries[body] += 1
        if tries[body] == 1:
            request.transport.abort()
        elif tries.total() == 12:
            all_have_retried.set()
        else:
            await all_have_retried.wait()
        return web.Response(body=b"{}")

    async def main():
        async with serving(model) as (client, url):
            arm = Health(client, Endpoint("m", url), 300, can_have_outages=can_have_outages)
            return await asyncio.gather(*(arm.ask(b"%d" % number, 300, CHAT) for number in range(6)))

    assert sum(answer.connection_error is not None for answer in asyncio.run(main())) == faults
