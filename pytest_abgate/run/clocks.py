"""The domains' time limits on one arm."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator

_TICK_SECONDS = 0.1


class DomainClocks:
    """Domains overlap so that slots stay full, so each one's clock runs at its share of the episodes in flight."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._used: defaultdict[str, float] = defaultdict(float)
        self._running: dict[asyncio.Timeout, str] = {}

    def expired(self, domain: str) -> bool:
        return 0 < self._limit <= self._used[domain]

    @contextlib.asynccontextmanager
    async def running(self, domain: str) -> AsyncIterator[None]:
        """Raises TimeoutError when the domain's time is up."""
        if self.expired(domain):
            raise TimeoutError
        async with asyncio.timeout(None) as deadline:
            self._running[deadline] = domain
            try:
                yield
            finally:
                del self._running[deadline]

    async def tick(self) -> None:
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
