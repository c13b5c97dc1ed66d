"""The domains' time limits on one arm."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator

_TICK_SECONDS = 0.1


class DomainClocks:
    """The time that each domain has used of its limit.

    Several domains run at once, so that the slots stay full. A domain that has 4 of the 16 episodes in flight is
    charged a quarter of the elapsed time.
    """

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._used: defaultdict[str, float] = defaultdict(float)
        self._running: dict[asyncio.Timeout, str] = {}

    def expired(self, domain: str) -> bool:
        return 0 < self._limit <= self._used[domain]

    @contextlib.asynccontextmanager
    async def running(self, domain: str) -> AsyncIterator[None]:
        """Charge the time inside the block to the domain, and raise `TimeoutError` when its time is up."""
        if self.expired(domain):
            raise TimeoutError
        async with asyncio.timeout(None) as deadline:
            self._running[deadline] = domain
            try:
                yield
            finally:
                del self._running[deadline]

    async def tick(self) -> None:
        """Advance the clocks until cancelled, ending the episodes of expired domains. Without a limit, do nothing."""
        now = asyncio.get_running_loop().time
        last = now()
        while self._limit:
            await asyncio.sleep(_TICK_SECONDS)
            elapsed, last = now() - last, now()
            for domain, count in Counter(self._running.values()).items():
                self._used[domain] += elapsed * count / len(self._running)
            for deadline, domain in self._running.items():
                if self.expired(domain) and deadline.when() is None:
                    deadline.reschedule(0)
