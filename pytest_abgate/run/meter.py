"""Keeps a router's own counts for the time in which an arm plays its episodes."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any

from pytest_abgate.arms.kind import Kind, Reading
from pytest_abgate.records import Metered, ModelCounts, Role, Routing
from pytest_abgate.tap.client import Client

_EVERY_SECONDS = 15
"""So that a run that is killed loses little of them."""


def root_of(url: str) -> str:
    return url.removesuffix("/v1")


async def read_meter(client: Client, kind: Kind[Any], url: str) -> Reading:
    return kind.reading({path: await client.page(root_of(url) + path) for path in kind.meter_paths})


@contextlib.asynccontextmanager
async def metering(
    client: Client, kind: Kind[Any], url: str, role: Role, keep: Callable[[Metered], None]
) -> AsyncIterator[None]:
    before, sitting = (await read_meter(client, kind, url)).routing, uuid.uuid4().hex[:8]
    if before is None:
        yield
        return

    async def read() -> None:
        # Counts that fell are those of a proxy that was restarted.
        if (now := (await read_meter(client, kind, url)).routing) and now.requests >= before.requests:
            keep(Metered(arm=role, sitting=sitting, routing=_combined(now, before, -1)))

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


def total(sittings: Iterable[Routing]) -> Routing | None:
    summed = None
    for routing in sittings:
        summed = _combined(summed or Routing(), routing, 1)
    return summed


def _combined(first: Routing, second: Routing, sign: int) -> Routing:
    def models(ours: Mapping[str, ModelCounts], theirs: Mapping[str, ModelCounts]) -> dict[str, ModelCounts]:
        none = ModelCounts()
        counts = {
            name: ModelCounts(
                **{key: n + sign * getattr(theirs.get(name, none), key) for key, n in ours.get(name, none)}
            )
            for name in sorted({*ours, *theirs})
        }
        return {name: each for name, each in counts.items() if each != none}

    def combined(ours: Any, theirs: Any) -> Any:
        if isinstance(ours, dict):
            return models(ours, theirs)
        return None if ours is None or theirs is None else ours + sign * theirs

    return Routing(**{key: combined(value, getattr(second, key)) for key, value in first})
