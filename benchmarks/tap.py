"""What the tap adds to a request of 30 kB, which is a τ² dialogue's usual size. The client is in another process."""

import asyncio
import http.client
import json
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from urllib.parse import urlsplit

from benchmarks.nightly import new_site
from pytest_abgate.store.secrets import Secrets
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Endpoint
from pytest_abgate.tap.health import Health
from pytest_abgate.tap.server import EpisodeChannel, SharedTurns, Tap

BODY = json.dumps({"model": "m", "messages": [{"role": "user", "content": "word " * 6000}]})
REQUESTS = 2000


def medians(urls: list[str]) -> list[float]:
    """In turn, so that a change in the machine's load touches both alike."""
    connections = {url: http.client.HTTPConnection(urlsplit(url).netloc) for url in urls}
    seconds: dict[str, list[float]] = {url: [] for url in urls}
    for _ in range(REQUESTS):
        for url, connection in connections.items():
            started = time.perf_counter()
            connection.request("POST", f"{urlsplit(url).path}/chat/completions", BODY.encode())
            assert b"choices" in connection.getresponse().read()
            seconds[url].append(time.perf_counter() - started)
    return [statistics.median(each) * 1000 for each in seconds.values()]


async def main() -> None:
    with new_site() as site, ProcessPoolExecutor(1, get_context("spawn")) as other:
        url, client, tap = f"{site.candidate.serve()}/v1", Client(Secrets(["sk-a-key-to-mask-1234"])), Tap()
        await tap.start()
        arm = Health(client, Endpoint("m", url, reuses_connections=False), 300)
        with tap.open(EpisodeChannel("candidate", client, {"agent": arm}, SharedTurns(), 300)) as address:
            direct, tapped = await asyncio.wrap_future(other.submit(medians, [url, address.url("agent")]))
        await tap.stop()
        await client.close()
    print(f"tap: adds {tapped - direct:.2f} ms at the median, to {direct:.2f} ms (required: under 2)")


if __name__ == "__main__":
    asyncio.run(main())
