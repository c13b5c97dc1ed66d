"""One arm's episodes: its slots, the second chances of unscored ones, and the point at which to give up."""

import asyncio
import dataclasses
import functools
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_abgate.diagnose.turns import read_turns, usage_in, usage_of
from pytest_abgate.errors import RunError
from pytest_abgate.records import Episode, Exchange, PairKey, Party, Role, Transcript, Usage, other
from pytest_abgate.run.blame import Blamed, blame
from pytest_abgate.run.clocks import DomainClocks
from pytest_abgate.run.fleet import naming_arm
from pytest_abgate.run.progress import Tally
from pytest_abgate.run.results import Results
from pytest_abgate.run.setup import Setup
from pytest_abgate.run.simulators import NAMES, Simulators
from pytest_abgate.store.saver import Saver
from pytest_abgate.store.secrets import MASK
from pytest_abgate.store.writer import Attempt
from pytest_abgate.suites.suite import Order, Played, Player
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.health import Health
from pytest_abgate.tap.line import Line
from pytest_abgate.tap.server import Tap
from pytest_abgate.tap.sharing import SharedTurns

ATTEMPTS = 3
_HOPELESS_STREAK = 12
"""So many episodes in a row without a score are an outage, even where the probes pass."""
_DYING_SECONDS = 2.0
"""A server that is going down can fail a request and still answer the probe right after it."""


@dataclass(frozen=True)
class Stage:
    """What both arms' lanes share."""

    setup: Setup
    client: Client
    tap: Tap
    simulators: Simulators
    saver: Saver
    results: Results
    episode_timeout: float | None
    finished: Callable[[Episode], None]
    """Hears of each episode's last attempt, once that is on disk."""
    shared: "weakref.WeakValueDictionary[PairKey, SharedTurns]" = field(default_factory=weakref.WeakValueDictionary)


class Lane:
    def __init__(self, stage: Stage, role: Role, arm: Health, player: Player, tally: Tally) -> None:
        self._stage = stage
        self._role = role
        self._player = player
        self._tally = tally
        self._parties: Mapping[Party, Health] = {"agent": arm, **stage.simulators.parties}
        self._slots = asyncio.Semaphore(stage.setup.leg.slots)
        self._clocks = DomainClocks(stage.setup.leg.domain_timeout)
        self._streak = 0

    async def run(self, keys: Sequence[PairKey]) -> None:
        """One queue for all domains, so that slots stay full across their boundaries."""
        async with asyncio.TaskGroup() as group:
            ticking = group.create_task(self._clocks.tick())
            async with asyncio.TaskGroup() as episodes:
                for key in keys:
                    await self._slots.acquire()
                    episodes.create_task(self._episode(key))
            ticking.cancel()

    async def _episode(self, key: PairKey) -> None:
        """Starts with a slot."""
        for attempts_left in reversed(range(ATTEMPTS)):
            episode = await self._attempt(key)
            if episode.reward is not None:
                self._streak = 0
            if episode.reward is not None or episode.blame in ("deadline", "load") or not attempts_left:
                break
            await self._slots.acquire()
        self._tally.done += 1
        self._stage.finished(episode)
        if episode.reward is None and episode.blame not in ("deadline", "load"):
            self._streak += 1
            if self._streak >= _HOPELESS_STREAK:
                raise RunError(f"{self._streak} episodes in a row stayed unscored; the last because {episode.cause}")

    async def _attempt(self, key: PairKey) -> Episode:
        stage, started = self._stage, time.monotonic()
        self._tally.in_flight += 1
        try:
            line = self._line(key)
            played = await self._play(key, line)
            seconds = time.monotonic() - started
            # While this holds its slot, so that an outage does not use up the queue.
            blamed = await self._blame(key, played, line)
        finally:
            self._tally.in_flight -= 1
            self._slots.release()
        if blamed and blamed.blame == "arm":
            blamed = await self._confirm(blamed, line.last_asked)
        record = functools.partial(self._record, key, played or Played(), blamed, line.wire, seconds)
        # What comes after a failure may be the end of the run.
        return (await stage.saver.save(record, at_once=blamed is not None)).episode

    async def _blame(self, key: PairKey, played: Played | None, line: Line) -> Blamed | None:
        manifest = self._stage.results.manifest
        if played is None:
            return Blamed("deadline", f"{key.domain} ran out of time (domain_timeout)")
        if played.reward is None or line.failed:
            turns = played.turns or await asyncio.to_thread(read_turns, line.wire)
            blamed = blame(played, line.failed, line.wire, turns, routes=manifest.arm(self._role).routes)
            await self._rule_out_outage(blamed, line)
            return blamed
        if manifest.rules.tapped and not any(each.party == "agent" for each in line.wire):
            return Blamed("harness", "the episode is mismatched: it has a reward, but never called the arm")
        return None

    def _record(
        self, key: PairKey, played: Played, blamed: Blamed | None, wire: Sequence[Exchange], seconds: float
    ) -> Attempt:
        results = self._stage.results
        earlier, tapped = results.episodes.get((self._role, key)), results.manifest.rules.tapped
        turns, asked = played.turns or read_turns(wire), [each for each in wire if each.party == "agent"]
        episode = Episode(
            arm=self._role,
            **key._asdict(),
            attempt=earlier.attempt + 1 if earlier else 1,
            reward=played.reward if not blamed else 0.0 if blamed.blame == "arm" else None,
            blame=blamed.blame if blamed else None,
            cause=self._stage.setup.secrets.redact(blamed.cause) if blamed else None,
            failed_checks=played.failed_checks,
            seconds=round(seconds, 3),
            turns=len(turns),
            retries=sum(each.retries for each in asked) if tapped else None,
            simulator_retries=sum(each.retries for each in wire if each.party != "agent"),
            agent=usage_in([turn.reply for turn in turns if turn.reply]) if tapped else played.usage or Usage(),
            user=usage_of(wire, "user"),
            judge=usage_of(wire, "judge"),
            latencies=tuple(each.seconds for each in asked if not each.error),
            repeats=played.repeats,
        )
        return Attempt(episode, wire, Transcript(turns=turns, harness=played.record, evidence=dict(played.evidence)))

    def _line(self, key: PairKey) -> Line:
        stage = self._stage
        task = stage.setup.tasks[key.task_key]
        shared = stage.shared.get(key)
        if shared is None:
            shared = stage.shared[key] = SharedTurns()
            if len(task.parties) > 1 and (theirs := stage.results.scored(other(self._role), key)):
                shared.recall(theirs.arm, stage.results.wire_of(theirs))
        parties = {party: self._parties[party] for party in task.parties}
        timeout = stage.setup.leg.request_timeout or None
        return Line(
            self._role, stage.client, parties, shared, timeout, stage.episode_timeout, stage.simulators.headers(task)
        )

    async def _play(self, key: PairKey, line: Line) -> Played | None:
        """None if the domain's time ran out."""
        models = {party: health.endpoint.model for party, health in line.parties.items()}
        with self._stage.tap.open(line) as address:
            urls = {party: address.url(party) for party in models}
            arm = None if self._stage.results.manifest.rules.tapped else line.parties["agent"].endpoint
            order = Order(self._stage.setup.tasks[key.task_key], key.trial, urls, models, arm)
            try:
                async with self._clocks.running(key.domain):
                    played = await self._player.play(order)
            except TimeoutError:
                return None
        return dataclasses.replace(played, error=played.error and played.error.replace(address.token, MASK))

    async def _rule_out_outage(self, blamed: Blamed, line: Line) -> None:
        """Stops the run if whoever failed cannot answer a known-good request either."""
        if blamed.blame in ("arm", "outage", "load"):
            await require_alive(self._parties["agent"], self._stage.setup, self._role)
        elif blamed.blame in ("user", "judge"):
            line.shared.forget(line.wire[-1].request)
            if not (answer := await self._parties[blamed.blame].check()).ok:
                raise RunError(f"the {NAMES[blamed.blame]} is down: a known-good request gives {answer.error}")

    async def _confirm(self, blamed: Blamed, asked: float) -> Blamed:
        """A bad answer scores 0 only if the arm was alive around it, and not merely back by now."""
        arm = self._parties["agent"]
        await asyncio.sleep(_DYING_SECONDS)
        await require_alive(arm, self._stage.setup, self._role)
        return Blamed("outage", f"the arm was down: {blamed.cause}") if arm.was_down_since(asked) else blamed


async def require_alive(arm: Health, setup: Setup, role: Role) -> None:
    if not (answer := await arm.check()).ok:
        with naming_arm(setup, role):
            raise RunError(f"is down: a known-good request gives {answer.error}")
