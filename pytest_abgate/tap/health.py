"""Tells a dead model from a bad answer, with a request that any live model answers, and counts each outage once."""

import asyncio
import dataclasses
import math
from collections.abc import Mapping

from pytest_abgate.host.event_loop import running_time
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Answer, Endpoint
from pytest_abgate.tap.retries import FOR_ARMS
from pytest_abgate.wire import WIRES
from pytest_abgate.wire.protocol import Wire

DEAD_AFTER = 15.0
"""Seconds for which every request has to fail outright. A shorter outage is ridden out by the retries."""
QUIET_AFTER = 5.0
"""Seconds without a good answer before a watched model is looked at."""
SILENT_AFTER = 60.0
"""The least time that a probe is given. A busy GPU queues it like any other request."""
_WITHOUT_TIMEOUT = 600.0
"""Seconds that a probe is given where requests have no limit, so that a frozen arm cannot hold its GPUs for ever."""
_FIRST_REST, _LONGEST_REST = 30.0, 600.0
"""Seconds between the probes of a model that has given no sign of trouble. The rest doubles after each."""


class Health:
    """One model's endpoint, with what its answers so far say about whether it is alive."""

    def __init__(
        self,
        client: Client,
        endpoint: Endpoint,
        request_timeout: float,
        *,
        health_url: str = "",
        spare: bool = False,
        limit_tokens: bool = True,
        is_router: bool = False,
        can_have_outages: bool = True,
    ) -> None:
        """Start tracking an endpoint.

        With `spare`, an idle model is never probed while `health_url` answers, because a probe would be billed or add
        load.
        """
        self.endpoint = endpoint
        self._client = client
        self._health_url, self._spare = health_url, spare
        self._patience = max(request_timeout or _WITHOUT_TIMEOUT, SILENT_AFTER)
        self._probes = endpoint.wire.probes(endpoint.model, limit_tokens=limit_tokens)
        self._connection_errors = ConnectionErrors(is_router=is_router, can_have_outages=can_have_outages)
        self._in_flight = 0
        self._is_failing = False
        self._failed_probes = 0
        self._back_at = -math.inf
        self._last_good = running_time()
        self._good = asyncio.Event()
        self._check: asyncio.Task[Answer] | None = None

    async def ask(
        self, body: bytes, timeout: float | None, wire: Wire, headers: Mapping[str, str] | None = None
    ) -> Answer:
        """Send a real request to an arm, with retries."""
        endpoint, events = self.endpoint, []
        if headers:
            endpoint = dataclasses.replace(endpoint, headers={**endpoint.headers, **headers})

        def heard(answer: Answer) -> None:
            self.heard(answer)
            if self._connection_errors.starts_event(answer):
                events.append(answer.error)

        self._in_flight += 1
        try:
            answer = await self._client.send(endpoint, body, timeout, wire=wire, rule=FOR_ARMS, heard=heard)
        finally:
            self._in_flight -= 1
        return dataclasses.replace(answer, connection_error=events[0]) if events else answer

    def heard(self, answer: Answer) -> None:
        """Take note of an answer, whoever asked for it. Any completion shows life."""
        if answer.ok and any(wire.looks_answered(answer.body) for wire in WIRES.values()):
            self._last_good = running_time()
            if self._failed_probes > 1:
                self._back_at = self._last_good
            self._failed_probes, self._is_failing = 0, False
            self._good.set()
        elif not answer.ok:
            self._is_failing = not answer.is_rate_limited

    def was_down_since(self, moment: float) -> bool:
        """Whether the model has been down at any time since `moment`, by the event loop's clock.

        A model counts as down from its second failed probe in a row, since a flaky model can fail a single probe.
        """
        return self._failed_probes > 1 or self._back_at >= moment

    async def probe(self, timeout: float | None) -> Answer:
        """Send the known-good request. A 200 counts only if it holds a completion."""
        endpoint = dataclasses.replace(self.endpoint, reuses_connections=False)
        for request in self._probes:
            answer = await self._client.once(endpoint, request, timeout, self.endpoint.wire)
            if answer.ok:
                self._probes = self._probes[self._probes.index(request) :]
            # A router may pass the model's refusal of a token limit on under another status.
            if answer.ok or not (answer.status in (400, 422) or b"_tokens" in answer.body):
                break
        if answer.ok and self.endpoint.wire.read_reply(answer.body.decode(errors="replace")) is None:
            return Answer(trouble=f"HTTP 200 without a completion: {answer.body[:120].decode(errors='replace')!r}")
        self.heard(answer)
        return answer

    async def check(self) -> Answer:
        """Return a good answer as soon as the model gives one, or the last failure once it has failed for long."""
        if self._check is None or self._check.done():
            self._good.clear()
            self._check = asyncio.create_task(self._until_known())
        return await asyncio.shield(self._check)

    async def _until_known(self) -> Answer:
        """Probe until the model answers any request well, or until the probes give up."""
        probing, good = asyncio.create_task(self._keep_probing()), asyncio.create_task(self._good.wait())
        try:
            await asyncio.wait((probing, good), return_when=asyncio.FIRST_COMPLETED)
            return Answer(status=200) if self._good.is_set() else probing.result()
        finally:
            probing.cancel()
            good.cancel()

    async def _keep_probing(self) -> Answer:
        deadline = running_time() + DEAD_AFTER
        while not (answer := await self.probe(self._patience)).ok:
            self._failed_probes += 1
            if running_time() >= deadline or answer.out_of_quota:
                break
            if self._failed_probes > 1:
                await asyncio.sleep(min(max(answer.retry_after or 0, 1), SILENT_AFTER))
        return answer

    async def watch(self) -> Answer:
        """Return the failed probe's answer once the model is dead. A slow or rate-limited model is not dead."""
        rest, last_probe = _FIRST_REST, -math.inf
        while True:
            await asyncio.sleep(QUIET_AFTER / 2)
            if running_time() - self._last_good < QUIET_AFTER:
                continue
            if not self._is_failing:
                if running_time() - last_probe < rest or not await self._needs_a_probe(rest):
                    continue
                rest, last_probe = min(2 * rest, _LONGEST_REST), running_time()
            answer = await self.check()
            if not (answer.ok or answer.timed_out or answer.is_rate_limited):
                return answer

    async def _needs_a_probe(self, rest: float) -> bool:
        """Whether to probe a quiet model whose last answer was good. Requests in flight will tell by themselves."""
        try:
            status = await self._client.status(self._health_url)
        except TimeoutError:
            return False
        if status is None or status >= 500:
            return True
        if self._in_flight or (self._spare and status == 200):
            return False
        # SMG's health routes stay 200 for minutes after its worker has died.
        return running_time() - self._last_good >= rest

    def close(self) -> None:
        if self._check:
            self._check.cancel()


class ConnectionErrors:
    """Follows all the answers of one arm, and says which of its connection errors count.

    Errors with no answered request between them may be one outage, so they are one event. Where an arm cannot have an
    outage, each error is an event, since requests that were sent together also fail together.
    """

    def __init__(self, *, is_router: bool, can_have_outages: bool = True) -> None:
        self._is_router, self._can_have_outages = is_router, can_have_outages
        self._within_outage = False

    def starts_event(self, answer: Answer) -> bool:
        """Take note of an answer, and return whether it is a connection error that starts a new event."""
        if answer.status is not None and answer.status < 500:
            self._within_outage = False
            return False
        # A router's 502 is about a model behind it.
        is_error = answer.retryable or (answer.status == 502 and not self._is_router)
        if not is_error or self._within_outage:
            return False
        self._within_outage = self._can_have_outages
        return True
