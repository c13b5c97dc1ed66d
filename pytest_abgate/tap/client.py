"""Sends requests to models. Nothing else in a run retries one."""

import asyncio
import contextlib
import dataclasses
import errno
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from types import SimpleNamespace

import aiohttp

from pytest_abgate.errors import HostError
from pytest_abgate.host.environment import proxy_for
from pytest_abgate.records import Exchange, Party
from pytest_abgate.store.secrets import Secrets
from pytest_abgate.tap import providers
from pytest_abgate.tap.budget import Budget, OverBudgetError
from pytest_abgate.tap.endpoint import MAX_BODY_BYTES, Answer, Endpoint, status_within
from pytest_abgate.tap.retries import RetryRule, retry_after
from pytest_abgate.wire.protocol import Wire


def _session(connector: aiohttp.TCPConnector, *traces: aiohttp.TraceConfig) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None),
        cookie_jar=aiohttp.DummyCookieJar(),
        trace_configs=list(traces),
    )


async def _note_reuse(session: aiohttp.ClientSession, context: SimpleNamespace, details: object) -> None:
    """Called by aiohttp when a request is about to go over a connection that has served an earlier one."""
    context.trace_request_ctx.was_kept = True


class Client:
    """The HTTP client through which a run calls models and their servers. It masks keys in errors and in records."""

    budget: Budget | None = None
    stop_run: Callable[[str], None] | None = None
    """Is called with the reason once a request meets a billing error or `max_cost`. No other would fare better."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        trace = aiohttp.TraceConfig()
        trace.on_connection_reuseconn.append(_note_reuse)
        # No connection cap. Idle ones are dropped before uvicorn drops them, which would look like a failure.
        self._session = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=2), trace)
        self._single_use_session = _session(aiohttp.TCPConnector(limit=0, force_close=True))
        self._without_reuse: set[str | None] = set()
        """The URLs that have dropped a connection. Each later request to them gets a new connection."""

    async def close(self) -> None:
        await self._session.close()
        await self._single_use_session.close()

    async def status(self, url: str) -> int | None:
        """Return the status that a GET gives, or None if the connection fails. Raise TimeoutError after 5 s."""
        try:
            async with asyncio.timeout(5), self._get(url) as response:
                return response.status
        except TimeoutError:
            raise
        except (aiohttp.ClientError, OSError):
            return None

    def _get(self, url: str) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._single_use_session.get(url, allow_redirects=False, proxy=proxy_for(url))

    async def page(self, url: str) -> str | None:
        """GET a URL and return its body, or None if anything but a 200 comes back."""
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with asyncio.timeout(5), self._get(url) as response:
                if response.status == 200:
                    return (await response.read()).decode(errors="replace")
        return None

    async def once(self, endpoint: Endpoint, body: bytes, timeout: float | None, wire: Wire) -> Answer:
        """Send a request once, without retries. A timeout or a failed connection comes back as an `Answer` too."""
        if not (self.budget and self.budget.covers(endpoint)):
            return await self._once(endpoint, body, timeout, wire)
        try:
            async with self.budget.paying_for(endpoint, wire, body) as answers:
                answers.append(await self._once(endpoint, body, timeout, wire))
        except OverBudgetError as error:
            if self.stop_run:
                self.stop_run(str(error))
            return Answer(status=402, trouble=str(error), over_budget=True)
        return answers[0]

    async def _once(self, endpoint: Endpoint, body: bytes, timeout: float | None, wire: Wire) -> Answer:
        now = asyncio.get_running_loop().time
        started = now()
        try:
            async with asyncio.timeout(timeout):
                if endpoint.through_litellm and wire is not endpoint.wire:
                    answer = Answer(trouble=f"this provider can only be called at /v1/{endpoint.wire.path}")
                elif endpoint.through_litellm:
                    answer = await providers.complete(endpoint, body)
                else:
                    answer = await self._post(endpoint, wire, body)
        except TimeoutError:
            answer = Answer(trouble=f"no answer within {timeout or now() - started:.0f} s", timed_out=True)
        except (aiohttp.ClientError, OSError) as error:
            if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
                raise HostError("pytest ran out of open files. Raise `ulimit -n`, or lower concurrency.") from None
            answer = Answer(trouble=f"connection failed: {str(error) or type(error).__name__}", retryable=True)
        return dataclasses.replace(
            answer,
            # A good answer goes on as it is, and is masked in its record.
            body=answer.body if answer.ok else self._secrets.redact_bytes(answer.body),
            trouble=self._secrets.redact(answer.trouble),
            seconds=now() - started,
        )

    async def _post(self, endpoint: Endpoint, wire: Wire, body: bytes) -> Answer:
        headers = {"Content-Type": "application/json", **endpoint.headers}
        if endpoint.key:
            headers |= wire.auth_headers(endpoint.key)
        # A redirect could carry the key to another host.
        url = f"{endpoint.url}/{wire.path}"
        reuses = endpoint.reuses_connections and endpoint.url not in self._without_reuse
        session = self._session if reuses else self._single_use_session
        connection = SimpleNamespace(was_kept=False)
        try:
            response = await session.post(
                url,
                data=body,
                headers=headers,
                allow_redirects=False,
                proxy=proxy_for(url),
                trace_request_ctx=connection,
            )
        except aiohttp.ClientConnectionError as error:
            if not reuses or isinstance(error, aiohttp.ClientConnectorError):
                raise
            # On a kept connection, nothing tells a reset from an idle close. On new ones, every later reset is clear.
            self._without_reuse.add(endpoint.url)
            return Answer(
                trouble=f"connection failed: {error}", retryable=True, may_be_an_idle_close=connection.was_kept
            )
        async with response:
            data = bytearray()
            async for chunk in response.content.iter_any():
                data += chunk
                if len(data) > MAX_BODY_BYTES:
                    return Answer(trouble=f"the answer is larger than {MAX_BODY_BYTES >> 20} MiB")
            within = status_within(bytes(data)) if response.status == 200 else None
            return Answer(
                status=within or response.status,
                body=bytes(data),
                content_type=response.headers.get("Content-Type", "application/json"),
                retry_after=retry_after(response.headers.get("Retry-After")),
                served_by=response.headers.get("x-model-router-selected-model"),
            )

    async def send(
        self,
        endpoint: Endpoint,
        body: bytes,
        timeout: float | None,
        *,
        wire: Wire,
        rule: RetryRule,
        heard: Callable[[Answer], None],
    ) -> Answer:
        """Send a request, and retry it as the rule says. `heard` is told of every answer, the failed ones too."""
        now = asyncio.get_running_loop().time
        started, seconds, retries = now(), 0.0, 0
        while True:
            answer = await self.once(endpoint, body, timeout, wire)
            if answer.may_be_an_idle_close:
                retries += 1
                continue
            heard(answer)
            if answer.out_of_quota and self.stop_run:
                self.stop_run(f"{endpoint.model} gave {answer.error}. Then finish the run with --leg-resume")
            seconds += answer.seconds
            pause = rule.pause(answer, retries, now() - started, timeout)
            if pause is None:
                return dataclasses.replace(answer, seconds=seconds, retries=retries)
            await asyncio.sleep(pause)
            retries += 1

    def holds_a_key(self, body: bytes) -> bool:
        return self._secrets.redact_bytes(body) != body

    def record(self, party: Party, wire: Wire, body: bytes, answer: Answer, *, shared: bool = False) -> Exchange:
        """Build the record of one call. Keys are masked here, before any check can quote half a key from it."""
        return Exchange(
            party=party,
            wire=wire.name,
            request=self._secrets.redact(body.decode(errors="replace")),
            status=answer.status,
            response=self._secrets.redact(answer.body.decode(errors="replace")),
            error=answer.error,
            timed_out=answer.timed_out,
            seconds=0.0 if shared else round(answer.seconds, 4),
            retries=0 if shared else answer.retries,
            shared=shared,
            served_by=answer.served_by,
            connection_error=answer.connection_error,
        )
