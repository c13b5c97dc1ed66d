"""Coroutines side by side, where the first to end or to fail decides."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def first_of(*works: Coroutine[Any, Any, object]) -> None:
    """Until one ends, with its error if it has one. The others are cancelled and waited for."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()


def first_error(error: BaseException) -> BaseException:
    """The error that brought a task group down, rather than the group."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
