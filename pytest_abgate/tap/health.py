"""Tells a dead model from a bad answer, with a request that any live one can answer."""

import asyncio
import json
import math
import time

from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Answer, Endpoint

DEAD_AFTER = 15.0
"""Seconds for which every request has to fail outright. A shorter outage is ridden out by the retries."""
QUIET_AFTER = 5.0
"""Seconds without a good answer before a watched model is probed."""
SILENT_AFTER = 60.0
"""The least time that a probe is given. A busy GPU queues it like any other request."""
_WITHOUT_TIMEOUT = 600.0
"""A probe's time where requests have no limit, or a frozen arm would hold its GPUs for ever."""


class Health:
    def __init__(
        self, client: Client, endpoint: Endpoint, request_timeout: float, *, max_tokens: int | None, pulse: str = ""
    ) -> None:
        """While the URL `pulse` answers, a quiet model is not probed: that would be billed, or add load."""
        self._pulse = pulse
        self.endpoint = endpoint
        self._failed_probes = 0
        self._back_at = -math.inf
        self._client = client
        self._patience = max(request_timeout or _WITHOUT_TIMEOUT, SILENT_AFTER)
        request = {"model": endpoint.model, "messages": [{"role": "user", "content": "Reply with the word OK."}]}
        self._request = json.dumps(request | ({"max_tokens": max_tokens} if max_tokens else {})).encode()
        self._last_good = time.monotonic()
        self._good = asyncio.Event()
        self._check: asyncio.Task[Answer] | None = None

    def heard(self, answer: Answer) -> None:
        """Any completion shows life, whoever asked for it."""
        if answer.ok and b'"choices"' in answer.body:
            self._last_good = time.monotonic()
            if self._failed_probes > 1:
                self._back_at = self._last_good
            self._failed_probes = 0
            self._good.set()

    def was_down_since(self, moment: float) -> bool:
        """From the second failed probe in a row to the next good answer. One alone may be a flaky server's doing."""
        return self._failed_probes > 1 or self._back_at >= moment

    async def probe(self, timeout: float | None) -> Answer:
        """One known-good request. A 200 counts only if it holds a completion."""
        answer = await self._client.once(self.endpoint, self._request, timeout)
        if answer.ok and not _is_completion(answer.body):
            return Answer(trouble=f"HTTP 200 without a completion: {answer.body[:120].decode(errors='replace')!r}")
        self.heard(answer)
        return answer

    async def check(self) -> Answer:
        """A good answer as soon as the model gives one, or the last bad one once it has failed for long enough."""
        if self._check is None or self._check.done():
            self._good.clear()
            self._check = asyncio.create_task(self._until_known())
        return await asyncio.shield(self._check)

    async def _until_known(self) -> Answer:
        probing, good = asyncio.create_task(self._keep_probing()), asyncio.create_task(self._good.wait())
        try:
            await asyncio.wait((probing, good), return_when=asyncio.FIRST_COMPLETED)
            return Answer(status=200) if self._good.is_set() else probing.result()
        finally:
            probing.cancel()
            good.cancel()

    async def _keep_probing(self) -> Answer:
        deadline = time.monotonic() + DEAD_AFTER
        while not (answer := await self.probe(self._patience)).ok:
            self._failed_probes += 1
            if time.monotonic() >= deadline:
                break
            if self._failed_probes > 1:
                await asyncio.sleep(min(max(answer.retry_after or 0, 1), SILENT_AFTER))
        return answer

    async def watch(self) -> Answer:
        """Returns when probes fail outright. A slow or rate-limited model is not a dead one."""
        while True:
            await asyncio.sleep(1)
            if time.monotonic() - self._last_good >= QUIET_AFTER:
                if self._pulse and await self._client.page(self._pulse) is not None:
                    continue
                answer = await self.check()
                if not (answer.ok or answer.timed_out or answer.status == 429):
                    return answer

    def close(self) -> None:
        if self._check:
            self._check.cancel()


def _is_completion(body: bytes) -> bool:
    try:
        return isinstance(json.loads(body)["choices"][0]["message"], dict)
    except (ValueError, LookupError, TypeError):
        return False
