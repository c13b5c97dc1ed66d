"""The tap's own guards, with a real server behind it."""

import asyncio
import contextlib
import email.utils
import io
import time
from urllib.parse import urlsplit

import aiohttp
import pytest
from aiohttp import test_utils, web

from pytest_abgate.store.secrets import Secrets
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import MAX_BODY_BYTES, Endpoint
from pytest_abgate.tap.health import Health
from pytest_abgate.tap.retries import retry_after
from pytest_abgate.tap.server import EpisodeChannel, SharedTurns, Tap


@contextlib.asynccontextmanager
async def tap_in_front_of(model):
    """Serve the handler `model`, and yield a tap, a channel that leads to the model, and a function that posts."""
    app = web.Application()
    app.router.add_post("/v1/chat/completions", model)
    client, tap = Client(Secrets()), Tap()
    await tap.start()
    async with test_utils.TestServer(app, host="127.0.0.1") as server, aiohttp.ClientSession() as session:

        async def post(url, body=b"{}"):
            async with session.post(f"{url}/chat/completions", data=io.BytesIO(body)) as response:
                return response.status, await response.read()

        health = Health(client, Endpoint("m", str(server.make_url("/v1"))), 300)
        yield tap, EpisodeChannel("baseline", client, {"agent": health}, SharedTurns(), 300), post
    await client.close()
    await tap.stop()


def through_the_tap(scenario):
    """Runs `scenario(post, url)`, and returns its result, the line, and the bodies that reached the model."""
    received = []

    async def model(request):
        received.append(await request.read())
        return web.Response(body=b"x" * (MAX_BODY_BYTES + 1) if received[-1] == b"big" else b' {"choices":  [] }')

    async def main():
        async with tap_in_front_of(model) as (tap, channel, post):
            with tap.open(channel) as address:
                result = await scenario(post, address)
            afterwards = await post(address.url("agent"))
        assert afterwards[0] == 403
        return result, channel, received

    return asyncio.run(main())


def test_bodies_pass_byte_for_byte():
    body = '{ "a" : "é\\u00e9" }'.encode()
    result, channel, received = through_the_tap(lambda post, address: post(address.url("agent"), body))

    assert (result, received) == ((200, b' {"choices":  [] }'), [body])
    assert channel.exchanges[0].request.encode() == body


def test_a_request_without_the_token_reaches_no_model():
    result, _, received = through_the_tap(lambda post, address: post(f"{address.origin}/{'0' * 32}/agent/v1"))

    assert (result[0], received) == (403, [])


def test_a_harness_that_is_ended_in_the_middle_of_a_request_leaves_no_traceback(caplog):
    async def half_a_request(_, address):
        url = urlsplit(f"{address.url('agent')}/chat/completions")
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        writer.write(f"POST {url.path} HTTP/1.1\r\nHost: tap\r\nContent-Length: 9\r\n".encode())
        writer.write(b"Expect: 100-continue\r\n\r\n")
        await reader.readline()
        writer.close()
        await writer.wait_closed()

    _, _, received = through_the_tap(half_a_request)

    assert (received, caplog.text) == ([], "")


def test_ending_an_episode_refuses_its_call_in_flight_and_records_nothing(caplog):
    async def main():
        asked = asyncio.Event()

        async def silent_model(_):
            asked.set()
            await asyncio.Event().wait()

        async with tap_in_front_of(silent_model) as (tap, channel, post):
            with tap.open(channel) as address:
                call = asyncio.create_task(post(address.url("agent")))
                await asked.wait()
            status, _ = await call
        return status, channel.exchanges, channel.failed

    assert asyncio.run(main()) == (410, [], None)
    assert caplog.text == ""


def test_a_request_over_the_limit_is_refused_with_the_limit():
    result, _, received = through_the_tap(lambda post, address: post(address.url("agent"), bytes(MAX_BODY_BYTES + 1)))

    assert (result[0], received) == (413, [])
    assert b"32 MiB" in result[1]


def test_an_answer_over_the_limit_ends_the_episode():
    async def twice(post, address):
        return [(await post(address.url("agent"), b"big"))[0] for _ in range(2)]

    statuses, channel, received = through_the_tap(twice)

    assert (statuses, len(received)) == ([400, 410], 1)
    assert channel.failed.error == "the answer is larger than 32 MiB"


def test_retry_after_is_seconds_or_a_date():
    assert retry_after(email.utils.formatdate(time.time() + 100, usegmt=True)) == pytest.approx(100, abs=20)
    assert [retry_after(text) for text in ("1.5", "-3", "soon", "nan", None)] == [1.5, 0, None, None, None]
