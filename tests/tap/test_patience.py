"""Retries, probes and time limits, on a clock that jumps over every wait."""

import asyncio
import itertools
import json

import pytest

from pytest_abgate.store.secrets import Secrets
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.endpoint import Answer, Endpoint
from pytest_abgate.tap.health import Health
from pytest_abgate.tap.server import EpisodeChannel, SharedTurns
from pytest_abgate.wire.chat import CHAT
from tests.support.clock import in_virtual_time

GOOD = Answer(status=200, body=b'{"choices": [{"message": {}}]}')
LIMITED = Answer(status=429, retry_after=1)


def now():
    return asyncio.get_running_loop().time()


class Model(Client):
    """The real client, with `answer(request)` in place of the network."""

    def __init__(self, answer, health_status=200):
        self._secrets = Secrets()
        self._answer = answer
        self.health_status = health_status
        self.asked, self.probes = [], []

    async def _post(self, endpoint, wire, body):
        (self.probes if b"the word OK" in body else self.asked).append(now())
        return await self._answer(json.loads(body))

    async def status(self, url):
        return self.health_status

    def health(self):
        return Health(self, Endpoint("m", "http://model/v1"), 300)

    def channel(self, health=None, **limits):
        parties = dict.fromkeys(("agent", "user"), health or self.health())
        return EpisodeChannel("candidate", self, parties, SharedTurns(), 300, **limits)

    async def call(self, party):
        return await self.channel().call(party, CHAT, b"{}")


def always(answer, seconds=0):
    async def reply(request):
        await asyncio.sleep(seconds)
        return answer

    return reply


def test_32_episodes_lose_no_call_to_a_simulator_that_admits_a_third_of_the_demand():
    admitted = []

    async def limited(request):
        # Each episode would call every 3 s, so the demand is 32 calls in 3 s.
        if sum(moment > now() - 3 for moment in admitted) >= 32 // 3:
            return LIMITED
        admitted.append(now())
        return await always(GOOD, 1)(request)

    async def episode():
        answers = []
        for _ in range(10):
            answers.append(await model.call("user"))
            await asyncio.sleep(2)
        return answers

    async def night():
        return await asyncio.gather(*(episode() for _ in range(32)))

    model = Model(limited)

    assert [answer.ok for answers in in_virtual_time(night()) for answer in answers] == [True] * 320
    assert len(model.asked) > 320


@pytest.mark.parametrize(("retry_after", "least"), [(1, [1, 1, 2, 4, 8, 8, 8, 8]), (20, [20] * 8)])
def test_the_wait_is_the_longer_of_the_back_off_and_retry_after_with_jitter(retry_after, least):
    model = Model(always(Answer(status=429, retry_after=retry_after)))
    in_virtual_time(model.call("agent"))
    shares = [
        (later - first) / wait for (first, later), wait in zip(itertools.pairwise(model.asked), least, strict=True)
    ]

    assert all(1 <= share <= 1.25 for share in shares)
    assert len(set(shares)) > 1


def test_a_simulator_s_429_is_retried_until_request_timeout():
    model = Model(always(LIMITED))

    assert in_virtual_time(model.call("user")).status == 429
    assert 290 <= model.asked[-1] <= 300


@pytest.mark.parametrize(
    ("status", "of_a_simulator", "of_an_arm"),
    [(408, 9, 9), (409, 9, 9), (500, 9, 1), (520, 9, 9), (503, 9, 9), (400, 1, 1)],
)
def test_a_simulator_is_retried_as_openai_s_client_would_but_an_arm_s_errors_stand(status, of_a_simulator, of_an_arm):
    for party, tries in (("user", of_a_simulator), ("agent", of_an_arm)):
        model = Model(always(Answer(status=status)))
        in_virtual_time(model.call(party))
        assert len(model.asked) == tries


def test_an_empty_account_is_final_and_names_billing():
    body = json.dumps({"error": {"message": "You exceeded your quota.", "code": "insufficient_quota"}}).encode()
    model = Model(always(Answer(status=429, body=body)))

    assert "billing" in in_virtual_time(model.call("user")).error
    assert len(model.asked) == 1


def watched(model, work):
    """Run `work(health)` while the arm is watched. Returns the answer that showed it to be dead, if one did."""

    async def both():
        health = model.health()
        await health.probe(None)
        watching = asyncio.create_task(health.watch())
        await asyncio.wait((watching, asyncio.create_task(work(health))), return_when=asyncio.FIRST_COMPLETED)
        return watching.result() if watching.done() else None

    return in_virtual_time(both())


@pytest.mark.parametrize("health_status", [200, 404])
@pytest.mark.parametrize("between", [0, 10])
def test_an_arm_that_takes_20_s_a_reply_is_probed_only_as_it_starts(health_status, between):
    async def dialogue(health):
        for _ in range(10):
            await health.ask(b"{}", 300, CHAT)
            await asyncio.sleep(between)

    model = Model(always(GOOD, 20), health_status)

    assert watched(model, dialogue) is None
    assert (len(model.asked), len(model.probes)) == (10, 1)


def test_an_idle_arm_is_probed_ever_more_seldom():
    model = Model(always(GOOD))
    watched(model, lambda health: asyncio.sleep(3600))

    assert [round(later - first) for first, later in itertools.pairwise(model.probes)][:6] == [
        30,
        60,
        120,
        240,
        480,
        600,
    ]


def test_an_arm_whose_requests_fail_is_soon_found_dead_although_its_health_route_answers():
    async def fails_after_a_minute(request):
        return GOOD if now() < 60 else Answer(status=503)

    async def dialogue(health):
        while True:
            await health.ask(b"{}", 300, CHAT)
            await asyncio.sleep(1)

    model = Model(fails_after_a_minute)

    assert watched(model, dialogue).status == 503
    assert model.probes[-1] < 60 + 30


def test_a_slow_arm_is_not_a_dead_one():
    async def dies_not(health):
        model.health_status = 503
        await asyncio.sleep(3600)

    model = Model(always(GOOD, 400))

    assert watched(model, dies_not) is None
    assert len(model.probes) > 1


@pytest.mark.parametrize(
    ("refuses", "accepted"),
    [
        (lambda request: "max_tokens" in request, {"max_completion_tokens": 16}),
        (lambda request: request.get("max_tokens", 16) < 16, {"max_tokens": 16}),
        (lambda request: "max_tokens" in request or "max_completion_tokens" in request, {}),
    ],
)
def test_the_probe_finds_a_token_limit_that_the_model_takes_and_keeps_to_it(refuses, accepted):
    seen = []

    async def picky(request):
        seen.append({key: value for key, value in request.items() if key.endswith("tokens")})
        return Answer(status=400) if refuses(request) else GOOD

    async def twice():
        health = Model(picky).health()
        return [(await health.probe(None)).ok for _ in range(2)]

    assert in_virtual_time(twice()) == [True, True]
    assert seen[-2:] == [accepted, accepted]


def test_an_episode_s_time_limit_counts_only_the_arm_s_own_time():
    async def episode():
        channel = Model(always(GOOD, 4)).channel(time_limit=10)
        return [await channel.call(party, CHAT, b"{}") for party in ("user", "agent") * 3]

    *answered, last = in_virtual_time(episode())

    assert all(answer.ok for answer in answered)
    assert last.error == "the episode's 10 s (--timeout) ran out"
