"""A suite that asks the model to add two numbers."""

import random

import aiohttp

from pytest_abgate import (
    Catalog,
    Cue,
    EpisodeRequest,
    EpisodeResult,
    Harness,
    InputError,
    Leg,
    PlayerContext,
    Scored,
    Suite,
    Task,
    UnusableReply,
    Words,
)

LARGEST_TERM = {"small": 99, "large": 999_999}


class SumsLeg(Leg):
    """The keys of a leg of this suite: a default for `domains`, and one key of its own."""

    domains: Words = ("small", "large")
    questions: int = 20


class SumsPlayer:
    """Plays the episodes of one arm. Many calls of `play` run at once."""

    def __init__(self, leg: SumsLeg, context: PlayerContext) -> None:
        self.leg = leg
        self.context = context

    async def start(self) -> None:
        # The run keeps the deadlines and limits the concurrency, so the client does neither.
        self.session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), connector=aiohttp.TCPConnector(limit=0))

    async def stop(self) -> None:
        await self.session.close()

    async def play(self, episode: EpisodeRequest) -> EpisodeResult:
        first, second = episode.task.data
        expected = str(first + second)
        question = f"What is {first} + {second}? Answer with the number alone."
        if self.context.scripted:
            cue_id = f"{episode.task.domain}/{episode.task.id}/{episode.trial}"
            question += f"\n{Cue(cue_id, say=expected, wrong='Sorry, I cannot add those.')}"

        messages = [{"role": "user", "content": question}]
        request = {"model": episode.models["agent"], "messages": messages, **self.leg.sampling}
        async with self.session.post(f"{episode.urls['agent']}/chat/completions", json=request) as response:
            # The tap has recorded a failed request, and the run decides whose fault it was.
            response.raise_for_status()
            body = await response.json()

        answer = body["choices"][0]["message"].get("content")
        if not answer:
            return UnusableReply("the reply has no text")
        if answer.strip() == expected:
            return Scored(1.0)
        return Scored(0.0, failed_checks=(f"SUM: expected {expected}",))


class Sums(Suite[SumsLeg]):
    name = "sums"
    keys = SumsLeg

    def catalog(self, leg: SumsLeg) -> Catalog:
        tasks = {}
        for domain in leg.domains:
            if domain not in LARGEST_TERM:
                raise InputError(f'the sums suite has no domain "{domain}". Choose small or large.')
            tasks[domain] = [make_task(domain, number) for number in range(leg.questions)]
        fingerprints = {domain: f"{leg.questions} sums of terms up to {LARGEST_TERM[domain]}" for domain in tasks}
        return Catalog(Harness(name="sums", version="1", fingerprint="1"), tasks, fingerprints)

    def player(self, leg: SumsLeg, context: PlayerContext) -> SumsPlayer:
        return SumsPlayer(leg, context)


def make_task(domain: str, number: int) -> Task:
    """Make one task. The seed gives it the same terms in every run."""
    draws = random.Random(f"{domain}/{number}")
    largest = LARGEST_TERM[domain]
    return Task(domain, str(number), data=(draws.randint(0, largest), draws.randint(0, largest)))


def pytest_abgate_suites() -> list[Sums]:
    return [Sums()]
