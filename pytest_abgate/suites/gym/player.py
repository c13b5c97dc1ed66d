"""Posts one row to a Gym agent, and reads the rollout that comes back."""

import asyncio
import base64
import contextlib
import dataclasses
import json
from collections.abc import Mapping

import aiohttp

from pytest_abgate.errors import RunError
from pytest_abgate.host.proxies import proxy_for
from pytest_abgate.records import Party
from pytest_abgate.suites.endings import EpisodeResult, HarnessFailed, Scored, Unmeasured, UnusableReply
from pytest_abgate.suites.gym import rollouts
from pytest_abgate.suites.gym.cues import with_cue
from pytest_abgate.suites.gym.keys import GymLeg
from pytest_abgate.suites.gym.servers import Servers
from pytest_abgate.suites.protocol import EpisodeRequest, PlayerContext
from pytest_abgate.wire.json_text import loads

_HEADER = "X-Abgate-Episode"
_ON_REPLY = ("invalid response from model server", "NeMoGymChatCompletion", "KeyError('choices')")
"""Phrases in the errors that Gym gives for a reply that it cannot read."""


def naming(channel_url: str, models: Mapping[Party, str]) -> dict[str, str]:
    """The header that tells our Gym where a rollout's model calls go. Its value is also a valid rollout id."""
    return {_HEADER: base64.urlsafe_b64encode(json.dumps([channel_url, dict(models)]).encode()).decode().rstrip("=")}


class GymPlayer:
    """Plays one arm's rollouts, on Gym servers that we start or on the agents that the leg names."""

    def __init__(self, leg: GymLeg, context: PlayerContext) -> None:
        self._context = context
        sizes = {task.domain: task.data.ports for task in context.tasks}
        self._attached = {domain: leg.agents[domain][context.role] for domain in sizes if leg.agents}
        self._servers = None if leg.agents else Servers(leg, context, sizes)
        self._session: aiohttp.ClientSession | None = None

    async def start(self) -> None:
        # Gym keeps a rollout's state in cookies, which no other rollout may send.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        if self._servers:
            await self._servers.start(self._is_up)
        for domain, url in self._attached.items():
            if not await self._is_up(url):
                raise RunError(f"no Gym agent answers at {url}/health. Start it, or check agents.{domain}.")

    async def stop(self) -> None:
        if self._servers:
            await self._servers.stop()
        if self._session:
            await self._session.close()

    async def _is_up(self, url: str) -> bool:
        assert self._session is not None
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with asyncio.timeout(10), self._session.get(f"{url}/health", proxy=proxy_for(url)) as response:
                return response.status == 200
        return False

    async def play(self, episode: EpisodeRequest) -> EpisodeResult:
        assert self._session is not None
        task, row, headers = episode.task, episode.task.data.row, {}
        if self._context.scripted:
            row = with_cue(row, f"{task.domain}/{task.id}/{episode.trial}")
        if self._servers:
            await self._servers.start(self._is_up)
            headers = naming(episode.urls["agent"].removesuffix("/agent/v1"), episode.models)
            row = {**row, "_ng_rollout_id": headers[_HEADER]}
        agent = (self._servers.agents if self._servers else self._attached)[task.domain]
        indices = {"_ng_task_index": int(task.id), "_ng_rollout_index": episode.trial}
        try:
            request = self._session.post(f"{agent}/run", json=row | indices, headers=headers, proxy=proxy_for(agent))
            async with request as response:
                status, text = response.status, (await response.read()).decode(errors="replace")
        except (aiohttp.ClientError, OSError) as error:
            # Long enough for a supervisor to tell that Gym died, so that the next attempt starts a new one.
            await asyncio.sleep(1)
            return HarnessFailed(f"Gym's agent gave no answer: {str(error) or type(error).__name__}")
        rollout = loads(text.replace(headers[_HEADER], "episode") if headers else text)
        if status != 200 or not isinstance(rollout, dict):
            reason = f"Gym answered {status}: {rollouts.innermost(text)}"
            if any(mark in text for mark in _ON_REPLY):
                return UnusableReply(reason)
            return HarnessFailed(reason, raised=True)
        reward, why = rollouts.reward_of(rollout)
        # Its prompt and tools are on the wire already.
        record = {key: value for key, value in rollout.items() if key != "responses_create_params"}
        result: EpisodeResult = Unmeasured(str(why), record=record)
        if reward is not None:
            result = Scored(reward, rollouts.failed_checks(rollout), record=record)
        if self._servers:
            return result
        turns = rollouts.turns_of({**rollout, "responses_create_params": row["responses_create_params"]})
        return dataclasses.replace(result, turns=turns, usage=rollouts.usage_of(rollout, len(turns)))
