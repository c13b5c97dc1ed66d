"""Keeps a router's own counts for the time in which an arm plays its episodes."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any

from pytest_abgate.arms.kind import Kind, RouterReading
from pytest_abgate.records import Role, RouterCounts
from pytest_abgate.results.routing import routing_since
from pytest_abgate.tap.client import Client

_EVERY_SECONDS = 15
"""How often the counts are saved, so that a run that is killed loses few of them."""


def root_of(url: str) -> str:
    return url.removesuffix("/v1")


async def read_router(client: Client, kind: Kind[Any], url: str) -> RouterReading:
    """Fetch the arm's statistics pages, and return the version and counts that its kind reads in them."""
    return kind.reading({path: await client.page(root_of(url) + path) for path in kind.stats_paths})


@contextlib.asynccontextmanager
async def counting(
    client: Client, kind: Kind[Any], url: str, role: Role, keep: Callable[[RouterCounts], None]
) -> AsyncIterator[None]:
    """Call `keep` with the router's counts since the block began, at intervals and once more at its end."""
    before, sitting = (await read_router(client, kind, url)).routing, uuid.uuid4().hex[:8]
    if before is None:
        yield
        return

    async def read() -> None:
        now = (await read_router(client, kind, url)).routing
        # Counts that fell are those of a proxy that was restarted.
        if now and now.requests >= before.requests:
            keep(RouterCounts(arm=role, sitting=sitting, routing=routing_since(before, now)))

    async def keep_reading() -> None:
        while True:
            await asyncio.sleep(_EVERY_SECONDS)
            with contextlib.suppress(OSError):
                await read()

    reader = asyncio.create_task(keep_reading())
    try:
        yield
    finally:
        reader.cancel()
        await read()
