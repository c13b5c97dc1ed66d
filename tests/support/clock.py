"""Clocks that a test moves, so that no test has to wait for a limit, or to finish before one."""

import asyncio
import contextlib
import selectors
import threading
import time


def follow(file):
    """Put every event loop of this process ahead by the seconds that the file holds. A site's conftest.py calls it."""
    ahead = 0.0

    def keep_reading():
        nonlocal ahead
        while True:
            with contextlib.suppress(OSError, ValueError), open(file) as opened:
                ahead = float(opened.read())
            time.sleep(0.1)

    threading.Thread(target=keep_reading, daemon=True).start()
    asyncio.BaseEventLoop.time = lambda loop: time.monotonic() + ahead


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout or 0
        return super().select(0)


def in_virtual_time(coroutine):
    """Run it on a loop whose clock jumps over every wait. It may use no socket or thread."""
    selector = _JumpingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(coroutine)
