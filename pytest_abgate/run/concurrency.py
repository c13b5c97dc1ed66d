"""Runs coroutines side by side, so that the first to end or to fail decides the result."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def first_of(*works: Coroutine[Any, Any, object]) -> None:
    """Run the coroutines until one ends, and raise its error if it failed. The others are cancelled and awaited."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()


def first_error(error: BaseException) -> BaseException:
    """Unwrap exception groups, and return the error that brought the task group down."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
