"""A one-layer attention model in NumPy, behind vLLM's `/v1/completions`, into which a test plants a fault."""

import asyncio
import json
import threading

import numpy as np
from aiohttp import test_utils, web

from pytest_abgate import Launch
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.request import LegRequest
from pytest_abgate.scripted.vocabulary import ByteVocabulary
from pytest_abgate.stacks.plain import UrlKind
from pytest_abgate.stacks.reference import ReferenceTokenApi
from pytest_abgate.stacks.vllm import VllmTokenApi
from tests.support.in_process import run_plan
from tests.support.site import toml

WORDS, WIDTH, CONTEXT = 260, 16, 2048
_weights = np.random.default_rng(0)
EMBEDDINGS, POSITIONS = _weights.normal(size=(WORDS, WIDTH)), _weights.normal(size=(CONTEXT, WIDTH))
OUTPUT = _weights.normal(size=(WIDTH, WORDS)) * 0.5


class ToyKind(UrlKind):
    name = "toy"
    token_api = VllmTokenApi()

    def launch(self, arm, place):
        return Launch(arm.url)


class ToyReference(ToyKind):
    name = "toy-reference"
    token_api = ReferenceTokenApi()
    is_reference = True


def pytest_abgate_arm_kinds():
    return [ToyKind(), ToyReference()]


def next_logprobs(ids, window=CONTEXT, shifted=0, scale=1.0):
    """`window` hides the far context, `shifted` gives so many first tokens the wrong places, and `scale` is a gain."""
    places = np.arange(len(ids))
    places[:shifted] = places[:shifted][::-1]
    states = (EMBEDDINGS[ids] + POSITIONS[places])[-window:]
    attention = np.exp(states[:-1] @ EMBEDDINGS[ids[-1]] - 20) if len(states) > 1 else np.ones(1)
    logits = (EMBEDDINGS[ids[-1]] + scale * attention @ states[: len(attention)] / attention.sum()) @ OUTPUT
    return logits - np.logaddexp.reduce(logits)


def draw_token(draw, logprobs, /, temperature=1.0, top_k=-1, top_p=1.0, **_):
    order = np.argsort(-logprobs)[: top_k if top_k > 0 else None]
    chances = np.exp(logprobs[order] / temperature)
    chances /= chances.sum()
    chances[chances.cumsum() - chances >= top_p] = 0
    return int(draw.choice(order, p=chances / chances.sum()))


class Engine:
    def __init__(self):
        self.fault = None
        self.settings = {}
        """The sampling settings that it uses, whatever a request asks for."""
        self.has_a_cache = self.has_batches = True
        self.edit = lambda answer: None
        self.fail = lambda http: None
        """It may drop a request's connection, or return a response to give in place of the right one."""
        self.requests = []
        self._cached, self._in_flight, self._turn = {}, 0, asyncio.Lock()
        app = web.Application()
        app.router.add_post("/v1/completions", self._complete)
        app.router.add_get("/health", self._healthy)
        self.http = test_utils.TestServer(app, host="127.0.0.1")

    async def _healthy(self, http):
        return web.Response()

    async def _complete(self, http):
        request = await http.json()
        self.requests.append(request)
        if "cache_salt" in request and (failure := self.fail(http)) is not None:
            return failure
        async with asyncio.Lock() if self.has_batches else self._turn:
            self._in_flight += 1
            try:
                if request.get("stream"):
                    return await self._stream(http, request)
                answer = self._score(request) if "prompt_logprobs" in request else self._sample(request)
            finally:
                self._in_flight -= 1
        if "cache_salt" in request:
            self.edit(answer)
        return web.json_response(answer)

    async def _stream(self, http, request):
        """Write one token, and the others only once the rest of its batch has come and gone."""
        response, alone = web.StreamResponse(), len(self.requests)
        await response.prepare(http)
        await response.write(b"data: {}\n\n")
        while self.has_batches and len(self.requests) < alone + 2:
            await asyncio.sleep(0.001)
        for _ in range(request["max_tokens"] * self.has_batches):
            await asyncio.sleep(0.001)
            await response.write(b"data: {}\n\n")
        await response.write_eof()
        return response

    def _arithmetic(self, request, cached):
        is_smallest_shape = self._in_flight == 1 and len(request["prompt"]) < 200 and request["max_tokens"] <= 32
        faults = {
            "short": {"scale": 0.7} if is_smallest_shape else {},
            "long": {"window": 512},
            "cached": {"shifted": cached},
            "batched": {"scale": 1.3} if self._in_flight > 1 else {},
            "everywhere": {"scale": 0.5},
        }
        return faults.get(self.fault, {})

    def _sample(self, request):
        prompt, salt = request["prompt"], request.get("cache_salt")
        earlier = self._cached.get(salt, []) if self.has_a_cache else []
        cached = len(earlier) if prompt[: len(earlier)] == earlier else 0
        self._cached[salt] = prompt
        draw, ids, logprobs = np.random.default_rng(prompt), [], []
        for _ in range(request["max_tokens"]):
            row = next_logprobs([*prompt, *ids], **self._arithmetic(request, cached))
            ids.append(draw_token(draw, row, **request | self.settings))
            logprobs.append(row[ids[-1]])
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(ids)}
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
        return {"choices": [{"text": "", "token_ids": ids, "logprobs": {"token_logprobs": logprobs}}], "usage": usage}

    def _score(self, request):
        prompt, places = request["prompt"], []
        for place in range(max(len(prompt) - request.get("scored_tokens", 64), 1), len(prompt)):
            row = next_logprobs(prompt[:place])
            listed = [*np.argsort(-row)[: request["prompt_logprobs"]].tolist(), prompt[place]]
            places.append({token: {"logprob": row[token]} for token in listed})
        return {"choices": [{"text": "", "prompt_logprobs": places}]}


def write_model(folder, more_tokens=("<a>",)):
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(ByteVocabulary.with_markup(more_tokens).tokenizer_json([])))
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": CONTEXT}))
    return folder


class Engines:
    """Two engines, and a leg of the logprobs suite that compares them."""

    def __init__(self, folder):
        self.folder, self.run_folder = folder, folder / "run"
        self.model = write_model(folder / "model")
        self.baseline, self.candidate = Engine(), Engine()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        self._thread.start()
        for engine in (self.baseline, self.candidate):
            asyncio.run_coroutine_threadsafe(engine.http.start_server(), self._loop).result()
        return self

    def __exit__(self, *error):
        for engine in (self.baseline, self.candidate):
            asyncio.run_coroutine_threadsafe(engine.http.close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def write_leg(self, folder, baseline_kind="toy-reference", **keys):
        baseline, candidate = (str(each.http.make_url("/v1")) for each in (self.baseline, self.candidate))
        leg = {"name": "night", "suite": "logprobs", "model": self.model, "isl": 1024, "osl": 32, "tasks": 6}
        leg |= {"concurrency": 3}
        leg |= {"baseline": {"kind": baseline_kind, "url": baseline}, "candidate": {"kind": "url", "url": candidate}}
        lines = [f"{key} = {toml(value)}" for key, value in (leg | keys).items() if value is not None]
        (folder / "legs.toml").write_text("\n".join(["[[leg]]", *lines]))
        (folder / "conftest.py").write_text("from tests.support.toy_engine import pytest_abgate_arm_kinds\n")

    def plan(self, **keys):
        self.write_leg(self.folder, **keys)
        return LegPlan.load(LegRequest(self.folder / "legs.toml", "night"))

    def run(self, *, resume=False, **keys):
        return asyncio.run(run_plan(self.plan(**keys), self.folder, resume=resume))
