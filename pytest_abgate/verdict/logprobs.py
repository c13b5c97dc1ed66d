"""Judges the logprobs suite: each domain's divergence against the noise that the baseline shows in that domain."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pytest_abgate.judge.contract import CONNECTION_ERROR
from pytest_abgate.records import Asked, Fault, Logprobs, PairKey, SampledReply, TokenScores
from pytest_abgate.stats import divergence as stats
from pytest_abgate.stats.significance import Floats
from pytest_abgate.verdict.pairs import Cause, FaultAtTurn, Pair, Sightings
from pytest_abgate.verdict.run_records import RunRecords
from pytest_abgate.verdict.summary import LogprobDomain, LogprobSummary, SamplerSetting, Stretch, WorstToken

_MOST_NOISE = 0.1
"""Healthy engines are reported with up to this much. Matching a baseline that has more proves little."""
_WORST_TOKENS = 3
_SHOWN_BEFORE = 80
_STRETCHES = 8
_LOOP_TOKENS, _LONGEST_PERIOD = 16, 4


class Measured(NamedTuple):
    """One request on which both arms have done their part."""

    key: PairKey
    prompt_end: str
    asked: Asked
    sampled: SampledReply
    scores: TokenScores
    baseline: Logprobs
    sightings: Sightings
    """The connection error that each arm met on an earlier attempt, if any."""

    @property
    def k3(self) -> Floats:
        """Each token's divergence. It is empty under other settings, whose logprobs differ from engine to engine."""
        return stats.k3(self.sampled.logprobs, self.scores.logprobs) if self.asked == Asked() else np.empty(0)

    @property
    def noise(self) -> Floats:
        own, scores = self.baseline.sampled, self.baseline.scores_of_its_own
        return stats.k3(own.logprobs, scores.logprobs) if own and scores else np.empty(0)

    @property
    def ranks(self) -> list[stats.Rank]:
        places = zip(self.sampled.ids, self.scores.likeliest, strict=False)
        return [stats.rank_of(token, likeliest, self.asked) for token, likeliest in places]


def _measured(records: RunRecords, key: PairKey) -> Measured | None:
    """Read a request's records. It is None if one is missing or damaged, or if they do not belong together."""
    baseline, candidate = (records.transcript(role, key).logprobs for role in ("baseline", "candidate"))
    if not (baseline and candidate and candidate.sampled and baseline.scores_of_the_candidate):
        return None
    sampled, scores = candidate.sampled, baseline.scores_of_the_candidate
    is_whole = 0 < len(sampled.ids) == len(sampled.logprobs) == len(sampled.texts) == len(scores.logprobs)
    if not is_whole or scores.ids != sampled.ids or baseline.prompt != candidate.prompt:
        return None
    sightings: Sightings = {"baseline": _connection_errors(baseline), "candidate": _connection_errors(candidate)}
    return Measured(key, candidate.prompt_end, candidate.asked, sampled, scores, baseline, sightings)


def _connection_errors(record: Logprobs) -> tuple[FaultAtTurn, ...]:
    if record.connection_error is None:
        return ()
    return (FaultAtTurn(1, Fault(name=CONNECTION_ERROR.name, detail=record.connection_error)),)


class EngineCheck:
    """The logprobs of a run, judged."""

    def __init__(self, records: RunRecords) -> None:
        manifest = records.manifest
        assert manifest.rules.logprobs is not None
        self.rules = manifest.rules.logprobs
        self._is_whole_run = manifest.judged and not manifest.shard
        found = {key: _measured(records, key) for key in manifest.pairs if records.is_complete(key)}
        self.requests = {key: each for key, each in found.items() if each}
        self.unreadable = [key for key, each in found.items() if each is None]
        domains = {
            name: judge_domain(
                [each for each in self.requests.values() if each.key.domain == name],
                self.rules.max_kl,
                is_scripted=manifest.scripted,
            )
            for name in dict.fromkeys(key.domain for key in manifest.pairs)
        }
        limit = max((each.limit for each in domains.values()), default=self.rules.max_kl)
        self.summary = LogprobSummary(limit=limit, domains=domains)

    def in_state(self, state: stats.Standing) -> dict[str, LogprobDomain]:
        return {name: each for name, each in self.summary.domains.items() if each.state == state}

    def judged(self, pair: Pair) -> Pair:
        """Mark the requests that show why their domain is over its limit. In a rerun, each stands for itself."""
        if (request := self.requests.get(pair.key)) is None:
            return dataclasses.replace(pair, ruling="unscored", damaged=True)
        pair = dataclasses.replace(pair, sightings=request.sightings)
        domain = self.summary.domains[pair.key.domain]
        is_suspect = domain.state == "over" or not self._is_whole_run
        if is_suspect and (detail := _what_is_wrong(request, domain)):
            return dataclasses.replace(pair, ruling="lost", cause=Cause(pair.key.domain, detail=detail))
        return dataclasses.replace(pair, ruling="even")


def _what_is_wrong(request: Measured, domain: LogprobDomain) -> str | None:
    if request.k3.size and request.k3.mean() > domain.limit:
        return f"KL {request.k3.mean():.2g}, over the limit of {domain.limit:.2g}"
    shift = math.fsum(each.shift for each in request.ranks)
    for setting in domain.sampler:
        if setting.fails and setting.asked == str(request.asked) and shift * (setting.z or 0) > 0:
            return f"with {setting.asked}, its tokens are {'less likely' if shift > 0 else 'likelier'} than asked for"
    return None


def judge_domain(requests: Sequence[Measured], max_kl: float, *, is_scripted: bool = False) -> LogprobDomain:
    """Work out one domain's figures, and whether it is over its limit, under it, or not shown to be either."""
    k3s, noises = [each.k3 for each in requests], [each.noise for each in requests]
    kl, noise = (_estimate(each) for each in (k3s, noises))
    sampler = () if is_scripted else tuple(_sampler_settings(requests, kl.mean if kl else 0.0))
    met = sum(each.sampled.met_its_condition for each in requests)
    limit = stats.limit_of(noise.mean if noise else 0.0, max_kl)
    standing = stats.standing(kl, noise, max_kl) if kl and noise else "unclear"

    verdict: dict[str, Any] = {"state": "unclear"}
    if standing == "over" or any(each.fails for each in sampler):
        verdict = {"state": "over"}
    elif is_scripted:
        verdict["unclear_because"] = "scripted"
    elif len(requests) < stats.FEWEST_REQUESTS or kl is None or noise is None:
        verdict["unclear_because"] = "few requests"
    elif 2 * met < len(requests) or any(each.z is None for each in sampler):
        verdict["unclear_because"] = "not tested"
    elif noise.mean > _MOST_NOISE:
        verdict["unclear_because"] = "noisy"
    # Only some of the sampler's requests measure divergence, and its own test is what that domain is for.
    elif standing == "under" or (sampler and kl.mean <= limit):
        verdict = {"state": "under"}
    else:
        verdict["unclear_because"] = "near the limit"

    return LogprobDomain(
        kl=kl.mean if kl else None,
        interval=kl.interval if kl else None,
        noise=noise.mean if noise else None,
        tokens=sum(len(each.sampled.ids) for each in requests),
        requests=len(requests),
        limit=limit,
        met_its_condition=met,
        sampler=sampler,
        loops={
            "baseline": sum(_ends_in_a_loop(each.baseline.sampled.ids) for each in requests if each.baseline.sampled),
            "candidate": sum(_ends_in_a_loop(each.sampled.ids) for each in requests),
        },
        worst_tokens=worst_tokens(requests),
        by_position=tuple(_by_position(k3s, noises)),
        **verdict,
    )


def _estimate(requests: Sequence[Floats]) -> stats.Estimate | None:
    measured = [each for each in requests if each.size]
    return stats.estimate(measured) if measured else None


def _sampler_settings(requests: Sequence[Measured], divergence: float) -> Iterator[SamplerSetting]:
    by_setting: dict[Asked, list[stats.Rank]] = {}
    for each in requests:
        if each.scores.likeliest:
            by_setting.setdefault(each.asked, []).extend(each.ranks)
    for asked, ranks in by_setting.items():
        test = stats.sampler_test(ranks, divergence)
        yield SamplerSetting(asked=str(asked), tokens=len(ranks), z=test.z, fails=test.fails)


def worst_tokens(requests: Sequence[Measured]) -> tuple[WorstToken, ...]:
    """The tokens that add most to the divergence of these requests."""
    tokens = [(float(k3), request, place) for request in requests for place, k3 in enumerate(request.k3)]
    tokens.sort(key=lambda each: -each[0])
    return tuple(
        WorstToken(
            test=str(request.key),
            position=place + 1,
            before="".join((request.prompt_end, *request.sampled.texts[:place]))[-_SHOWN_BEFORE:],
            token=request.sampled.texts[place],
            candidate=math.exp(request.sampled.logprobs[place]),
            baseline=math.exp(request.scores.logprobs[place]),
        )
        for _, request, place in tokens[:_WORST_TOKENS]
    )


def _by_position(k3s: Sequence[Floats], noises: Sequence[Floats]) -> Iterator[Stretch]:
    longest = max((each.size for each in k3s), default=0)
    width = max(math.ceil(longest / _STRETCHES), 1)
    for start in range(0, longest, width):
        kl, noise = (np.concatenate([each[start : start + width] for each in side]) for side in (k3s, noises))
        means = [float(each.mean()) if each.size else None for each in (kl, noise)]
        yield Stretch(position=start + (width + 1) / 2, kl=means[0], noise=means[1])


def _ends_in_a_loop(ids: Sequence[int]) -> bool:
    end = ids[-_LOOP_TOKENS:]
    return len(end) == _LOOP_TOKENS and any(end[period:] == end[:-period] for period in range(1, _LONGEST_PERIOD + 1))
