"""Plays one arm's episodes in its slots and within its time limits, tries unscored ones again, and gives up in time."""

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import weakref
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_abgate.errors import RunError
from pytest_abgate.host.event_loop import running_time
from pytest_abgate.json_text import clipped
from pytest_abgate.judge.turns import read_turn, read_turns, signs_of, usage_in, usage_of, with_connection_errors
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.records import (
    SIMULATORS,
    Episode,
    Exchange,
    PairKey,
    Party,
    Role,
    SampledReply,
    Transcript,
    TurnTokens,
    Usage,
    other,
)
from pytest_abgate.run.blame import Blamed, blame
from pytest_abgate.run.players import GuardedPlayer, Simulators
from pytest_abgate.run.pool import naming_arm
from pytest_abgate.run.progress import ArmProgress
from pytest_abgate.run.running_arm import RunningArm
from pytest_abgate.store.secrets import MASK
from pytest_abgate.store.writer import Attempt, EpisodeSaver
from pytest_abgate.suites.protocol import EpisodeRequest, EpisodeResult, HarnessFailed, Scored, Skipped, UnusableReply
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.health import Health
from pytest_abgate.tap.server import EpisodeChannel, SharedTurns, Tap
from pytest_abgate.verdict.run_records import RunRecords

ATTEMPTS = 3
_MAX_UNSCORED_IN_A_ROW = 12
"""This many episodes in a row without a score are an outage, even where the probes pass."""
_DYING_SECONDS = 2.0
"""The wait before an arm is probed again.

A server that is going down can fail a request and still answer the probe right after it.
"""

_TICK_SECONDS = 0.1

_FIRST_EPISODES = 12
"""If a failed request ends so many of a domain's first episodes, we expect the same of the domain's others."""


@dataclass(frozen=True)
class EpisodeServices:
    """The objects that both arms' episode runners share."""

    plan: LegPlan
    client: Client
    tap: Tap
    simulators: Simulators
    saver: EpisodeSaver
    records: RunRecords
    finished: Callable[[Episode], None]
    """Is called with each episode's last attempt, once that is on disk."""
    shared: "weakref.WeakValueDictionary[PairKey, SharedTurns]" = field(default_factory=weakref.WeakValueDictionary)
    """The simulators' turns that a pair's two episodes share. An entry lasts while either episode uses it."""


class EpisodeRunner:
    """Plays the episodes of one arm, several at once, and records every attempt."""

    def __init__(
        self, services: EpisodeServices, role: Role, arm: RunningArm, player: GuardedPlayer, progress: ArmProgress
    ) -> None:
        self._services = services
        self._role = role
        self._player = player
        self._progress = progress
        self._parties: Mapping[Party, Health] = {"agent": arm.health, **services.simulators.parties}
        self._is_recorded = role in services.records.manifest.rules.recorded
        self._token_source = arm.launch.tokens if self._is_recorded else None
        self._slots = asyncio.Semaphore(services.plan.leg.slots)
        self._clocks = DomainClocks(services.plan.leg.domain_timeout)
        self._unscored_in_a_row = 0
        self._finished = 0
        self._all_have_begun = False
        self._refusals: RefusalWatch | None = None

    async def run(self, keys: Sequence[PairKey]) -> None:
        """Play these episodes. All domains share one queue, so that the slots stay full between domains."""
        manifest = self._services.records.manifest
        if self._role == manifest.roles[0] and not manifest.rules.requests:
            self._refusals = RefusalWatch(self._role, keys, len(manifest.pairs))
        async with asyncio.TaskGroup() as group:
            ticking = group.create_task(self._clocks.tick())
            async with asyncio.TaskGroup() as episodes:
                for key in keys:
                    await self._slots.acquire()
                    episodes.create_task(self._episode(key))
                self._all_have_begun = True
            ticking.cancel()

    async def _episode(self, key: PairKey) -> None:
        """Play one episode, trying again while it is unscored. The caller has taken a slot."""
        for attempts_left in reversed(range(ATTEMPTS)):
            attempt = await self._attempt(key)
            episode = attempt.episode
            if episode.is_settled:
                self._unscored_in_a_row = 0
            if episode.is_settled or episode.blame in ("deadline", "load") or not attempts_left:
                break
            await self._slots.acquire()
        self._progress.done += 1
        self._finished += 1
        self._services.finished(episode)
        error = signs_of(attempt.transcript.turns).failed_request
        if self._refusals and episode.blame == "arm" and error:
            self._refusals.failed(key, error)
        if not episode.is_settled and episode.blame not in ("deadline", "load"):
            self._unscored_in_a_row += 1
            if self._unscored_in_a_row >= _MAX_UNSCORED_IN_A_ROW:
                raise RunError(
                    f"{self._unscored_in_a_row} episodes in a row stayed unscored; the last because {episode.cause}"
                )

    async def _attempt(self, key: PairKey) -> Attempt:
        """Play the episode once, give the caller's slot back, and save the attempt."""
        services, started = self._services, running_time()
        # Among the first episodes, a failure keeps its slot until it is confirmed. Otherwise an arm that refuses every
        # request at once would be sent all of them before the run could stop.
        keeps_slot = self._finished < _FIRST_EPISODES
        try:
            with self._progress.playing():
                channel = self._channel(key)
                result = await self._play(key, channel)
                seconds = running_time() - started
                # The slot is held meanwhile, so that an outage does not use up the queue.
                blamed = await self._blame(key, result, channel)
                if keeps_slot:
                    blamed = await self._confirm(blamed, channel)
        finally:
            self._slots.release()
        if not keeps_slot:
            blamed = await self._confirm(blamed, channel)
        record = functools.partial(self._record, key, result or EpisodeResult(), blamed, channel, seconds)
        # A failure may be about to end the run, and no episode can join the last one, so both are saved at once.
        is_failure = bool(blamed and blamed.blame != "skipped")
        is_last = self._all_have_begun and not self._progress.in_flight
        return await services.saver.save(record, at_once=is_failure or is_last)

    async def _blame(self, key: PairKey, result: EpisodeResult | None, channel: EpisodeChannel) -> Blamed | None:
        """Say who ended the episode, or return None if its reward stands."""
        manifest = self._services.records.manifest
        if result is None:
            return Blamed("deadline", f"{key.domain} ran out of time (domain_timeout)")
        if channel.refusal:
            return Blamed("harness", channel.refusal)
        if isinstance(result, Skipped) and not channel.failed:
            return Blamed("skipped", result.reason)
        if isinstance(result, Scored) and not channel.failed:
            # A player that judges the arm's errors itself cannot tell whether the arm was alive.
            if not result.reward and (error := signs_of(result.turns or ()).failed_request):
                await require_alive(self._parties["agent"], self._services.plan, self._role)
                return Blamed("arm", error)
            if manifest.rules.tapped and not any(each.party == "agent" for each in channel.exchanges):
                return Blamed("harness", "the episode is mismatched: it has a reward, but never called the arm")
            return None
        routes, catalogue = manifest.arm(self._role).routes, self._services.plan.faults
        blamed = await asyncio.to_thread(blame, result, channel.exchanges, routes=routes, catalogue=catalogue)
        await self._rule_out_outage(blamed, channel)
        return blamed

    def _record(
        self, key: PairKey, result: EpisodeResult, blamed: Blamed | None, channel: EpisodeChannel, seconds: float
    ) -> Attempt:
        """Make the records of one attempt."""
        records, plan, exchanges = self._services.records, self._services.plan, channel.exchanges
        earlier, tapped = records.episodes.get((self._role, key)), records.manifest.rules.tapped
        turns = with_connection_errors(result.turns or read_turns(exchanges, plan.faults), exchanges)
        asked = [each for each in exchanges if each.party == "agent"]
        scored = result if isinstance(result, Scored) else Scored(0.0)
        reward: float | None = scored.reward
        if blamed:
            reward = 0.0 if blamed.blame == "arm" else None
        episode = Episode(
            arm=self._role,
            **key._asdict(),
            attempt=earlier.attempt + 1 if earlier else 1,
            reward=reward,
            blame=blamed.blame if blamed else None,
            cause=plan.secrets.redact(blamed.cause) if blamed else None,
            failed_checks=scored.failed_checks,
            seconds=round(seconds, 3),
            turns=len(turns),
            retries=sum(each.retries for each in asked) if tapped else None,
            simulator_retries=sum(each.retries for each in exchanges if each.party != "agent"),
            agent=usage_in([turn.reply for turn in turns if turn.reply]) if tapped else result.usage or Usage(),
            user=usage_of(exchanges, "user"),
            judge=usage_of(exchanges, "judge"),
            latencies=tuple(each.seconds for each in asked if not each.error),
            repeats=scored.repeats,
            flaky=scored.flaky,
            skips_its_pair=isinstance(result, Skipped) and result.for_both_arms,
            unrecorded=_unrecorded(asked, channel.tokens) if self._is_recorded else None,
        )
        transcript = Transcript(
            turns=turns, harness=clipped(result.record), evidence=dict(result.evidence), logprobs=result.logprobs
        )
        return Attempt(episode, exchanges, transcript, channel.tokens)

    def _channel(self, key: PairKey) -> EpisodeChannel:
        """Make the episode's channel through the tap, with the turns that it shares with the other arm's episode."""
        services = self._services
        task = services.plan.tasks.by_key[key.task_key]
        shared = services.shared.get(key)
        if shared is None:
            shared = services.shared[key] = SharedTurns()
            if len(task.parties) > 1 and (other_episode := services.records.scored(other(self._role), key)):
                shared.recall(other_episode.arm, services.records.wire(other_episode.arm, key))
        parties = {party: self._parties[party] for party in task.parties}
        timeout = services.plan.leg.request_timeout or None
        return EpisodeChannel(
            self._role,
            services.client,
            parties,
            shared,
            timeout,
            services.records.manifest.rules.episode_timeout,
            services.simulators.headers(task),
            self._token_source,
            passes_refusals_on=services.records.manifest.rules.cases is not None,
        )

    async def _play(self, key: PairKey, channel: EpisodeChannel) -> EpisodeResult | None:
        """Have the suite's player play the episode. Return None if the domain's time ran out."""
        models = {party: health.endpoint.model for party, health in channel.parties.items()}
        with self._services.tap.open(channel) as address:
            urls = {party: address.url(party) for party in models}
            arm = None if self._services.records.manifest.rules.tapped else channel.parties["agent"].endpoint
            task = self._services.plan.tasks.by_key[key.task_key]
            episode = EpisodeRequest(task, key.trial, urls, models, arm, self._reply_to_score(key))
            try:
                async with self._clocks.running(key.domain):
                    result = await self._player.play(episode, channel.exchanges)
            except TimeoutError:
                return None
        if isinstance(result, UnusableReply | HarnessFailed):
            return dataclasses.replace(result, error=result.error.replace(address.token, MASK))
        return result

    def _reply_to_score(self, key: PairKey) -> SampledReply | None:
        if self._role != "baseline" or not self._services.plan.suite.checks_engines:
            return None
        logprobs = self._services.records.transcript("candidate", key).logprobs
        if logprobs is None:
            raise RunError(f"the candidate's reply to {key} cannot be read back. Finish the run with --leg-resume.")
        return logprobs.sampled

    async def _rule_out_outage(self, blamed: Blamed, channel: EpisodeChannel) -> None:
        """Stop the run if the party that failed cannot answer a known-good request either."""
        if blamed.blame in ("arm", "outage", "load"):
            await require_alive(self._parties["agent"], self._services.plan, self._role)
        # A simulator that is down would refuse a good reply too, so it is probed even if the arm is blamed.
        party = channel.failed.party if channel.failed else blamed.blame
        if party == "user" or party == "judge":
            channel.shared.forget(channel.exchanges[-1])
            if not (answer := await self._parties[party].check()).ok:
                raise RunError(f"the {SIMULATORS[party]} is down: a known-good request gives {answer.error}")

    async def _confirm(self, blamed: Blamed | None, channel: EpisodeChannel) -> Blamed | None:
        """Turn blame on the arm into an outage if the arm has been down since its last request.

        A bad answer scores 0 only if the arm was alive at the time, and not merely back by now.
        """
        if blamed is None or blamed.blame != "arm":
            return blamed
        arm = self._parties["agent"]
        if not _ended_on_a_whole_reply(channel):
            await asyncio.sleep(_DYING_SECONDS)
        await require_alive(arm, self._services.plan, self._role)
        return (
            Blamed("outage", f"the arm was down: {blamed.cause}") if arm.was_down_since(channel.last_asked) else blamed
        )


def _ended_on_a_whole_reply(channel: EpisodeChannel) -> bool:
    """Whether the model wrote its last turn to the end. A server that is going down gives an error, or nothing."""
    asked = [each for each in channel.exchanges if each.party == "agent"]
    reply = read_turn(asked[-1]).reply if asked and not channel.failed else None
    if reply is None or reply.finish not in ("stop", "tool_calls"):
        return False
    return bool(reply.content or reply.reasoning or reply.calls)


def _unrecorded(asked: Sequence[Exchange], tokens: Sequence[TurnTokens | None]) -> int:
    """Count the answered requests whose token ids did not come."""
    return sum(not exchange.error and not ids for exchange, ids in itertools.zip_longest(asked, tokens))


async def require_alive(arm: Health, plan: LegPlan, role: Role) -> None:
    """Raise `RunError` unless the arm answers a known-good request."""
    if not (answer := await arm.check()).ok:
        with naming_arm(plan, role):
            raise RunError(f"is down: a known-good request gives {answer.error}")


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


class RefusalWatch:
    """Watches the first episodes of each domain, in the leg's order, so that timing cannot change the result."""

    def __init__(self, role: Role, keys: Sequence[PairKey], all_pairs: int) -> None:
        self._role, self._all_pairs = role, all_pairs
        self._sizes: Counter[str] = Counter()
        self._awaited: dict[str, set[PairKey]] = {}
        for key in keys:
            self._sizes[key.domain] += 1
            if self._sizes[key.domain] <= _FIRST_EPISODES:
                self._awaited.setdefault(key.domain, set()).add(key)

    def failed(self, key: PairKey, error: str) -> None:
        """Note that a failed request ended an episode. Raise `RunError` once most episodes are bound to end so."""
        self._awaited[key.domain].discard(key)
        refused = sum(self._sizes[domain] for domain, awaited in self._awaited.items() if not awaited)
        # A small run is as good as over by now, and its verdict says the same.
        if refused > max(self._all_pairs / 2, 2 * _FIRST_EPISODES):
            raise RunError(
                f"nothing was measured: the {self._role} answers a probe, but fails the suite's requests, with {error}",
                arm=self._role,
            )
