"""How a server is asked to sample from token ids, and to score them, with no frontend in between."""

import math
import uuid
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from pytest_abgate.json_text import as_count, as_table, as_tables
from pytest_abgate.records import Asked, TokenScores

Json = dict[str, Any]

_ROUNDING = 1e-3
"""How far above 0 the logprob of a certain token may come out."""


class BadLogprobsError(Exception):
    """An answer's logprobs are missing, are not numbers, or do not belong to its tokens. The message says which."""


class Sampled(NamedTuple):
    """A server's answer to a request to sample. A count is None if the server does not give it."""

    ids: list[int]
    logprobs: list[float]
    prompt_tokens: int | None
    written_tokens: int | None
    cached_tokens: int | None


class TokenApi:
    """OpenAI's `/v1/completions`, with ids as the prompt. vLLM, SGLang and llama.cpp all sample through it.

    Each engine scores in a way of its own, so only an engine's subclass can do that.
    """

    path: ClassVar[str] = "/v1/completions"
    can_score: ClassVar[bool] = False
    scores_when_scripted: ClassVar[bool] = False
    shares_work: ClassVar[bool] = True
    """Whether the server may have a prefix cache, and may put requests into one batch."""
    noise_tokens: ClassVar[int | None] = None
    """The most tokens of a reply that measures the server's noise, if that is far below any limit."""

    def sample_request(self, model: str, prompt: Sequence[int], asked: Asked, tokens: int, cache: str | None) -> Json:
        """Ask for up to so many tokens. Only requests that name the same `cache` may share a cached prefix."""
        return {
            "model": model,
            "prompt": list(prompt),
            "max_tokens": tokens,
            "logprobs": 1,
            "return_token_ids": True,
            **every_setting(asked),
            "cache_salt": cache or new_cache(),
            # These are llama.cpp's names for a repetition penalty, and for the use of its cache.
            "repeat_penalty": 1.0,
            "cache_prompt": cache is not None,
        }

    def endless_stream(self, request: Json) -> Json:
        """Turn a request to sample into one for a stream that goes on to its limit."""
        return request | {"stream": True, "ignore_eos": True, "logprobs": None}

    def read_sampled(self, answer: Json) -> Sampled:
        choice = next(iter(as_tables(answer.get("choices"))), {})
        logprobs, usage = as_table(choice.get("logprobs")), as_table(answer.get("usage"))
        ids, values = choice.get("token_ids"), logprobs.get("token_logprobs")
        if entries := as_tables(logprobs.get("content")):  # llama.cpp puts each id beside its logprob.
            ids, values = [each.get("id") for each in entries], [each.get("logprob") for each in entries]
        cached = as_table(usage.get("prompt_tokens_details")).get("cached_tokens")
        return Sampled(
            *checked(ids, values),
            prompt_tokens=as_count(usage.get("prompt_tokens")),
            written_tokens=as_count(usage.get("completion_tokens")),
            cached_tokens=as_count(cached or as_table(answer.get("timings")).get("cache_n")),
        )

    def score_request(self, model: str, prompt: Sequence[int], reply: Sequence[int], likeliest: int) -> Json:
        """Ask for the logprob of each token of the reply, and for so many of the likeliest tokens at its place."""
        raise NotImplementedError

    def read_scores(self, answer: Json, reply: Sequence[int], likeliest: int) -> TokenScores:
        raise NotImplementedError


def new_cache() -> str:
    """Name a part of a server's prefix cache that no earlier request has used."""
    return uuid.uuid4().hex


def every_setting(asked: Asked) -> Json:
    """Name every sampling setting, since a server takes any other from the model's generation_config.json."""
    neutral = {"min_p": 0.0, "repetition_penalty": 1.0, "frequency_penalty": 0.0, "presence_penalty": 0.0}
    return {"temperature": asked.temperature, "top_k": asked.top_k or -1, "top_p": asked.top_p, **neutral}


def checked(ids: object, logprobs: object) -> tuple[list[int], list[float]]:
    """Return ids and their logprobs as lists of equal length, or raise `BadLogprobsError`."""
    if not isinstance(logprobs, list):
        raise BadLogprobsError("its answer has no logprobs")
    if not isinstance(ids, list) or not all(type(each) is int and 0 <= each < 1 << 32 for each in ids):
        raise BadLogprobsError("its logprobs come without token ids")
    if len(ids) != len(logprobs):
        raise BadLogprobsError(f"its logprobs are out of step: it gave {len(logprobs)} for {len(ids)} tokens")
    for number, value in enumerate(logprobs, start=1):
        if type(value) not in (int, float) or not math.isfinite(value) or value > _ROUNDING:
            raise BadLogprobsError(f"the logprob of token {number} is {value!r:.40}")
    return ids, logprobs


def scores_of(
    reply: Sequence[int], ids: object, logprobs: object, tops: Sequence[Sequence[tuple[Any, Any]]], likeliest: int
) -> TokenScores:
    """Check a server's scores of a reply. `tops` has the ids and logprobs that it lists at each place."""
    ids, logprobs = checked(ids, logprobs)
    if ids != list(reply):
        raise BadLogprobsError("its logprobs are out of step: they are not those of the tokens that it was given")
    if not likeliest:
        return TokenScores(ids=tuple(ids), logprobs=tuple(logprobs))
    if len(tops) != len(ids) or any(len(top) < likeliest for top in tops):
        raise BadLogprobsError(f"it does not list the {likeliest} likeliest tokens at each place")
    rows = [zip(*checked([each[0] for each in top], [each[1] for each in top]), strict=True) for top in tops]
    ranked = [sorted(row, key=lambda each: -each[1])[:likeliest] for row in rows]
    return TokenScores(ids=tuple(ids), logprobs=tuple(logprobs), likeliest=tuple(map(tuple, ranked)))
