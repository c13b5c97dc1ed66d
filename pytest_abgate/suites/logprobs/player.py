"""Has one arm sample a reply under a domain's condition, and has the baseline score both arms' replies."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

import aiohttp

from pytest_abgate.host.environment import proxy_for
from pytest_abgate.json_text import loads
from pytest_abgate.records import Asked, Logprobs, SampledReply, TokenScores, Usage
from pytest_abgate.scripted.vocabulary import Vocabulary
from pytest_abgate.stacks.token_api import BadLogprobsError, Json, Sampled, new_cache
from pytest_abgate.suites.logprobs.prompts import Ids
from pytest_abgate.suites.protocol import EpisodeRequest, EpisodeResult, PlayerContext, Scored, Unmeasured
from pytest_abgate.tap.endpoint import Answer, Endpoint

_LIKELIEST = 20
"""vLLM lists no more tokens than this at one place."""
_UNCACHED_END = 16
_SHOWN_PROMPT_TOKENS = 48


@dataclass(frozen=True)
class TokenRequest:
    """One request of the suite, and the condition under which it is sent."""

    prompt: Ids
    tokens: int
    asked: Asked = field(default_factory=Asked)
    tests_the_sampler: bool = False
    is_cached: bool = False
    beside: tuple[Ids, ...] = ()
    """The prompts of the other requests that are in flight at the same time."""


class _TryAgainError(Exception):
    """A request measured nothing, for a reason that says nothing against the engine."""


class _BadGatewayError(Exception):
    """The engine answered 502, which counts like a reset."""


class LogprobsPlayer:
    """Plays one arm's requests, one at a time, so that only `batched` ones have company."""

    def __init__(self, context: PlayerContext, vocabulary: Vocabulary, timeout: float) -> None:
        assert context.token_api is not None
        self._api, self._vocabulary, self._timeout = context.token_api, vocabulary, timeout or None
        self._connection_errors: dict[tuple[str, str], str] = {}
        """What each task's first failed connection said. It is recorded with the attempt that succeeds."""

    async def start(self) -> None:
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(self._timeout))

    async def stop(self) -> None:
        await self._session.close()

    async def play(self, episode: EpisodeRequest) -> EpisodeResult:
        assert episode.arm is not None
        task = (episode.task.domain, episode.task.id)
        try:
            logprobs = await self._logprobs(episode.arm, episode.task.data, episode.candidate_reply)
        except BadLogprobsError as error:
            return Unmeasured(str(error), final=True)
        except TimeoutError:
            return Unmeasured(f"no answer within {self._timeout:g} s. Raise request_timeout, or lower isl", final=True)
        except _TryAgainError as error:
            return Unmeasured(str(error))
        except (_BadGatewayError, aiohttp.ClientError) as error:
            cause = str(error) or type(error).__name__
            self._connection_errors.setdefault(task, cause)
            return Unmeasured(cause)
        logprobs = logprobs.model_copy(update={"connection_error": self._connection_errors.pop(task, None)})
        written = len(logprobs.sampled.ids) if logprobs.sampled else 0
        return Scored(1.0, logprobs=logprobs, usage=Usage(calls=1, prompt=len(logprobs.prompt), completion=written))

    async def _logprobs(self, arm: Endpoint, request: TokenRequest, theirs: SampledReply | None) -> Logprobs:
        prompt_end = self._vocabulary.decode(request.prompt[-_SHOWN_PROMPT_TOKENS:])
        record = Logprobs(prompt=request.prompt, prompt_end=prompt_end, asked=request.asked)
        if theirs is None:
            return record.model_copy(update={"sampled": await self._sample(arm, request)})
        likeliest = _LIKELIEST if request.tests_the_sampler else 0
        scores = await self._score(arm, request.prompt, theirs.ids, likeliest)
        record = record.model_copy(update={"scores_of_the_candidate": scores})
        # Some engines report logprobs after the settings, so only plain requests measure divergence and noise.
        if request.asked != Asked():
            return record
        tokens = request.tokens // 2 if request.tests_the_sampler else request.tokens
        tokens = min(tokens, self._api.noise_tokens or tokens)
        own = await self._sample(arm, dataclasses.replace(request, tokens=tokens))
        scores = await self._score(arm, request.prompt, own.ids, 0)
        return record.model_copy(update={"sampled": own, "scores_of_its_own": scores})

    async def _score(self, arm: Endpoint, prompt: Ids, reply: Ids, likeliest: int) -> TokenScores:
        answer = await self._post(arm, self._api.score_request(arm.model, prompt, reply, likeliest))
        return self._api.read_scores(answer, reply, likeliest)

    async def _sample(self, arm: Endpoint, request: TokenRequest) -> SampledReply:
        if not request.is_cached and not request.beside:
            sampled, met = await self._draw(arm, request), True
        elif not self._api.shares_work:
            sampled, met = await self._draw(arm, request), False
        elif request.is_cached:
            sampled, met = await self._draw_from_the_cache(arm, request)
        else:
            sampled, met = await self._draw_among_others(arm, request)
        if sampled.prompt_tokens not in (None, len(request.prompt)):
            raise BadLogprobsError(f"it read {sampled.prompt_tokens} tokens of a prompt that has {len(request.prompt)}")
        texts = [self._vocabulary.decode([token]) for token in sampled.ids]
        kept = _tokens_in_step(sampled, texts)
        return SampledReply(
            ids=tuple(sampled.ids[:kept]),
            logprobs=tuple(sampled.logprobs[:kept]),
            texts=tuple(texts[:kept]),
            met_its_condition=met,
        )

    async def _draw(self, arm: Endpoint, request: TokenRequest, cache: str | None = None) -> Sampled:
        body = self._api.sample_request(arm.model, request.prompt, request.asked, request.tokens, cache)
        return self._api.read_sampled(await self._post(arm, body))

    async def _draw_from_the_cache(self, arm: Endpoint, request: TokenRequest) -> tuple[Sampled, bool]:
        """Send the start of the prompt, and then all of it. The server's own count says whether that hit its cache."""
        cache, prefix = new_cache(), request.prompt[:-_UNCACHED_END] or request.prompt
        await self._post(arm, self._api.sample_request(arm.model, prefix, Asked(), 1, cache))
        sampled = await self._draw(arm, request, cache)
        # An engine keeps only whole blocks, and those of a hybrid model have hundreds of tokens.
        return sampled, (sampled.cached_tokens or 0) >= len(prefix) / 4

    async def _draw_among_others(self, arm: Endpoint, request: TokenRequest) -> tuple[Sampled, bool]:
        """Send the request while others run, and say whether one of their streams began before it and outlasted it.

        A server that takes requests one after the other cannot do that, however many are sent at once.
        """
        first, *others = request.beside
        longest = self._api.sample_request(arm.model, first, Asked(), 2 * request.tokens + 8, None)
        bodies = [
            self._api.sample_request(arm.model, prompt, Asked(), request.tokens // (1 + place % 2), None)
            for place, prompt in enumerate(others)
        ]
        async with self._asking(arm, self._api.endless_stream(longest)) as stream:
            await stream.content.readany()
            reads: list[bytes] = []
            running = [asyncio.create_task(self._post(arm, body)) for body in bodies]
            running.append(asyncio.create_task(_read_into(reads, stream)))
            try:
                sampled = await self._draw(arm, request)
                before = len(reads)
                await asyncio.gather(*running)
            finally:
                for task in running:
                    task.cancel()
        # One read could still be the end of a stream that was over already.
        return sampled, len(reads) > before + 1

    async def _post(self, arm: Endpoint, body: Json) -> Json:
        async with self._asking(arm, body) as response:
            answer = loads((await response.read()).decode(errors="replace"))
        if not isinstance(answer, dict):
            raise BadLogprobsError("its answer is not a JSON object, as when a logprob is NaN")
        return answer

    @contextlib.asynccontextmanager
    async def _asking(self, arm: Endpoint, body: Json) -> AsyncIterator[aiohttp.ClientResponse]:
        url = str(arm.url).removesuffix("/v1") + self._api.path
        headers = arm.wire.auth_headers(arm.key) if arm.key else {}
        asking = self._session.post(url, json=body, headers=headers, allow_redirects=False, proxy=proxy_for(url))
        async with asking as response:
            if response.status != 200:
                failed = Answer(status=response.status, body=await response.read())
                if response.status == 502:
                    raise _BadGatewayError(failed.error)
                raise (_TryAgainError if failed.is_temporary else BadLogprobsError)(failed.error)
            yield response


async def _read_into(reads: list[bytes], stream: aiohttp.ClientResponse) -> Json:
    async for data in stream.content.iter_any():
        reads.append(data)
    return {}


def _tokens_in_step(sampled: Sampled, texts: Sequence[str]) -> int:
    """Count the reply's first tokens whose logprobs are known to be theirs."""
    if sampled.written_tokens in (None, len(sampled.ids)) and sampled.ids:
        return len(sampled.ids)
    # llama.cpp lists only the last token of a character that takes several. All before that character are whole.
    first_part = next((place for place, text in enumerate(texts) if "\ufffd" in text), None)
    if first_part is None and sampled.ids:
        raise BadLogprobsError(
            f"its logprobs are out of step: it gave {len(sampled.ids)} for {sampled.written_tokens} tokens"
        )
    if not first_part:
        raise _TryAgainError("its reply has no token with a logprob")
    return first_part
