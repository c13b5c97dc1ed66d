"""Runs cells on this host. Their GPU locks queue them."""

import asyncio
import contextlib
import ctypes
import os
import signal
from collections.abc import Callable, Sequence

from pytest_abgate.sweep.cell import Cell

_PR_SET_PDEATHSIG = 1


def _follow_parent() -> None:
    """Ask for SIGTERM when the parent dies, so that a killed sweep's legs still stop and write their reports."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


async def run_cell(cell: Cell) -> None:
    """Run the cell's pytest with its output in the job's log, and record how it ended."""
    # The sweep writes one summary for all.
    environment = {name: value for name, value in os.environ.items() if name != "GITHUB_STEP_SUMMARY"}
    try:
        with cell.folder.job_log.open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *cell.argv,
                env=environment | {"PYTHONUNBUFFERED": "1"},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=_follow_parent,
            )
    except OSError as error:
        cell.note(problem=str(error))
        return
    try:
        await process.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        cell.note(await process.wait())


async def run_here(cells: Sequence[Cell], at_once: int, ended: Callable[[Cell], None]) -> None:
    """Run the cells, `at_once` at a time. That limit bounds the harnesses that sit in memory waiting for GPUs."""
    places = asyncio.Semaphore(at_once)

    async def run(cell: Cell) -> None:
        async with places:
            await run_cell(cell)
        ended(cell)

    async with asyncio.TaskGroup() as group:
        for cell in cells:
            group.create_task(run(cell))
