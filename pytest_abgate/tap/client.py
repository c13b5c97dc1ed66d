"""Sends requests to models. Nothing else in a run retries one."""

import asyncio
import contextlib
import dataclasses
import email.utils
import functools
import math
import random
import time
import urllib.request
from collections.abc import Callable, Collection
from urllib.parse import urlsplit

import aiohttp

from pytest_abgate.records import Exchange, Party
from pytest_abgate.store.secrets import Secrets
from pytest_abgate.tap import providers
from pytest_abgate.tap.endpoint import CHAT, MAX_BODY_BYTES, Answer, Endpoint

RETRIES = 8
RETRIED = (429, 502, 503)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0
_LONGEST_RETRY_AFTER = 600.0


class Client:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        # No connection cap. Idle ones are dropped before uvicorn drops them, which would look like a failure.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    async def status(self, url: str) -> int | None:
        try:
            async with asyncio.timeout(5), self._session.get(url, allow_redirects=False) as response:
                return response.status
        except (aiohttp.ClientError, OSError):
            return None

    async def page(self, url: str) -> str | None:
        """The body of a 200."""
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with asyncio.timeout(5), self._session.get(url, allow_redirects=False, proxy=_proxy(url)) as response:
                if response.status == 200:
                    return (await response.read()).decode(errors="replace")
        return None

    async def once(self, endpoint: Endpoint, body: bytes, timeout: float | None, path: str = CHAT) -> Answer:
        started = time.monotonic()
        try:
            async with asyncio.timeout(timeout):
                if endpoint.through_litellm:
                    answer = await providers.complete(endpoint, body)
                else:
                    answer = await self._post(endpoint, path, body)
        except TimeoutError:
            answer = Answer(trouble=f"no answer within {time.monotonic() - started:.0f} s", timed_out=True)
        except (aiohttp.ClientError, OSError) as error:
            answer = Answer(trouble=f"connection failed: {str(error) or type(error).__name__}", retryable=True)
        return dataclasses.replace(
            answer,
            # A good answer goes on as it is, and is masked in its record.
            body=answer.body if answer.ok else self._secrets.redact_bytes(answer.body),
            trouble=self._secrets.redact(answer.trouble),
            seconds=time.monotonic() - started,
        )

    async def _post(self, endpoint: Endpoint, path: str, body: bytes) -> Answer:
        headers = {"Content-Type": "application/json", **endpoint.headers}
        if endpoint.key:
            headers["Authorization"] = f"Bearer {endpoint.key}"
        # A redirect could carry the key to another host.
        request = self._session.post(
            f"{endpoint.url}/{path}", data=body, headers=headers, allow_redirects=False, proxy=_proxy(endpoint.url)
        )
        async with request as response:
            data = bytearray()
            async for chunk in response.content.iter_any():
                data += chunk
                if len(data) > MAX_BODY_BYTES:
                    return Answer(trouble=f"the answer is larger than {MAX_BODY_BYTES >> 20} MiB")
            return Answer(
                status=response.status,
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
        path: str = CHAT,
        retried: Collection[int] = RETRIED,
        heard: Callable[[Answer], None] = lambda answer: None,
    ) -> Answer:
        """With retries. A timeout is never retried, so one hung request costs one timeout."""
        seconds = 0.0
        for retries in range(RETRIES + 1):
            answer = await self.once(endpoint, body, timeout, path)
            heard(answer)
            seconds += answer.seconds
            if not (answer.retryable or answer.status in retried) or retries == RETRIES:
                break
            pause = answer.retry_after
            if pause is None:
                pause = min(_FIRST_PAUSE * 2**retries, _LONGEST_PAUSE) * random.SystemRandom().uniform(0.75, 1)
            if pause > _LONGEST_RETRY_AFTER:
                break
            await asyncio.sleep(pause)
        return dataclasses.replace(answer, seconds=seconds, retries=retries)

    def record(self, party: Party, body: bytes, answer: Answer, *, shared: bool = False) -> Exchange:
        """Masked here, before any check can quote half a key from it."""
        return Exchange(
            party=party,
            request=self._secrets.redact(body.decode(errors="replace")),
            status=answer.status,
            response=self._secrets.redact(answer.body.decode(errors="replace")),
            error=answer.error,
            timed_out=answer.timed_out,
            seconds=0.0 if shared else round(answer.seconds, 4),
            retries=0 if shared else answer.retries,
            shared=shared,
            served_by=answer.served_by,
        )


def retry_after(header: str | None) -> float | None:
    """The header's wait in seconds. It holds either those, or a date."""
    if header is None:
        return None
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = email.utils.parsedate_to_datetime(header).timestamp() - time.time()
        except ValueError:
            return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None


@functools.cache
def _proxy(url: str) -> str | None:
    parts = urlsplit(url)
    host = parts.hostname or ""
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(parts.scheme)
