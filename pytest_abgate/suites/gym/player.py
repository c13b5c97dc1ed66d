"""Runs one arm's Gym servers, posts each row to their agent, and reads the rollout that comes back."""

import asyncio
import base64
import contextlib
import dataclasses
import itertools
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import aiohttp

from pytest_abgate.errors import RunError
from pytest_abgate.host.environment import proxy_for
from pytest_abgate.host.logs import end_of, explained, fatal_line
from pytest_abgate.host.ports import LOOPBACK, Ports
from pytest_abgate.host.server import Server
from pytest_abgate.json_text import loads
from pytest_abgate.records import Party
from pytest_abgate.scripted.cue import Cue, ToolCall
from pytest_abgate.suites.gym import rollouts
from pytest_abgate.suites.gym.listing import GymLeg, worker_command, worker_environment
from pytest_abgate.suites.gym.rollouts import inputs
from pytest_abgate.suites.protocol import (
    EpisodeRequest,
    EpisodeResult,
    HarnessFailed,
    PlayerContext,
    Scored,
    Unmeasured,
    UnusableReply,
)

_HEADER = "X-Abgate-Episode"
_ON_REPLY = ("invalid response from model server", "NeMoGymChatCompletion", "KeyError('choices')")
"""Phrases in the errors that Gym gives for a reply that it cannot read."""

_START_SECONDS = 600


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


class Servers:
    """The servers of all the domains that one arm plays, which one worker process forks."""

    def __init__(self, leg: GymLeg, context: PlayerContext, sizes: Mapping[str, int]) -> None:
        """Prepare the servers without starting them. `sizes` has the number of each domain's servers."""
        self.agents: dict[str, str] = {}
        self._leg, self._context, self._sizes = leg, context, sizes
        self._ports = Ports()
        self._server: Server | None = None
        self._starting = asyncio.Lock()
        self._ready = False

    async def start(self, is_up: Callable[[str], Awaitable[bool]]) -> None:
        """Start the servers unless they are running, and wait for them. After a crash, this starts new servers."""
        async with self._starting:
            if self._ready and self._server and not self._server.ended.done():
                return
            await self.stop()
            leg, log = self._leg, self._context.log
            ports = {domain: [self._ports.take() for _ in range(size)] for domain, size in self._sizes.items()}
            job = {"ports": ports, "config": leg.gym_config, "sampling": {"temperature": 0.0, **leg.sampling}}
            job |= {"max_steps": leg.max_steps, "max_steps_given": "max_steps" in leg.model_fields_set}
            environment = worker_environment(leg, self._context.environment) | {"ABGATE_GYM": json.dumps(job)}
            log_start = end_of(log)
            self._server = server = await Server.start(
                worker_command(leg, "serve"), environment, log, grace=0, secrets=self._context.secrets
            )
            deadline = asyncio.get_running_loop().time() + _START_SECONDS
            for port in itertools.chain.from_iterable(ports.values()):
                while not await is_up(f"http://{LOOPBACK}:{port}"):
                    if server.ended.done() or asyncio.get_running_loop().time() > deadline:
                        ending = f"was not ready within {_START_SECONDS} s"
                        if server.ended.done():
                            ending = server.ended.result()
                        await self.stop()
                        line = fatal_line(log, log_start)
                        raise explained(f"Gym {ending} as it started: {line} (log: {log})", line)
                    await asyncio.sleep(0.1)
            self.agents = {domain: f"http://{LOOPBACK}:{each[0]}" for domain, each in ports.items()}
            self._ready = True

    async def stop(self) -> None:
        self._ready = False
        if self._server:
            await self._server.stop()
        self._ports.release()


def with_cue(row: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return the row with a cue for its `expected_answer` and `ground_truth`, where most environments keep answers.

    If the row has neither field, the model just says OK.
    """
    answer = row.get("expected_answer")
    say, wrong = ("OK", "") if answer is None else (f"\\boxed{{{answer}}}", "I do not know.")
    cue = {"role": "user", "content": str(Cue(name, _calls(row.get("ground_truth")), say, wrong=wrong))}
    return {**row, "responses_create_params": {**row["responses_create_params"], "input": [*inputs(row), cue]}}


def _calls(truth: Any) -> tuple[ToolCall, ...]:
    try:
        calls = [(call["name"], call["arguments"]) for call in truth]
        return tuple(
            ToolCall(name, json.loads(arguments) if isinstance(arguments, str) else arguments, earlier)
            for earlier, (name, arguments) in enumerate(calls)
        )
    except (TypeError, KeyError, ValueError):
        return ()
