"""How often the logprobs verdict is right on simulated engines: `python -m benchmarks.logprobs_calibration`.

A simulated engine adds noise to the true logits. The noise has heavy tails at three levels: Student's t for each logit,
and a log-normal scale for each token and for each request, as when a rounding sends a token to another expert.
"""

import functools
from collections import Counter

import numpy as np

from pytest_abgate.records import Asked, Logprobs, PairKey, SampledReply, TokenScores
from pytest_abgate.stats.divergence import limit_of
from pytest_abgate.stats.significance import Floats
from pytest_abgate.suites.logprobs.suite import DEFAULT_MAX_KL, DOMAINS, ON_A_CPU, ON_GPUS, SAMPLER_SETTINGS, Size
from pytest_abgate.verdict.logprobs import Measured, judge_domain

NOISES = (1e-5, 1e-4, 1e-3, 1e-2, 5e-2)
_VOCABULARY = 64
Random = np.random.Generator


def _normalised(logits: Floats) -> Floats:
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))


def _distributions(draw: Random, requests: int, tokens: int, scale: float) -> tuple[Floats, Floats]:
    """The true logprobs and an engine's, in the order of the true ones. Some tokens are open, and some near certain."""
    steepness = draw.uniform(0.7, 4, (requests, tokens, 1))
    true = _normalised(-steepness * np.log(np.arange(1, _VOCABULARY + 1)))
    scales = scale * draw.lognormal(0, 0.25, (requests, 1, 1)) * draw.lognormal(0, 0.5, (requests, tokens, 1))
    return true, _normalised(true + scales * draw.standard_t(5, true.shape))


@functools.cache
def _scale_for(kl: float) -> float:
    """Find the scale of the noise at which an engine has this divergence."""
    scale = kl**0.5
    for _ in range(5):
        true, engine = _distributions(np.random.default_rng(0), 1000, 32, scale)
        scale *= (kl / (np.exp(engine) * (engine - true)).sum(axis=-1).mean()) ** 0.5
    return float(scale)


def _drawn(draw: Random, logprobs: Floats, asked: Asked) -> Floats:
    order = np.argsort(-logprobs, axis=-1)
    chances = np.exp(_normalised(np.take_along_axis(logprobs, order, -1)[:, : asked.top_k] / asked.temperature))
    chances[chances.cumsum(axis=-1) - chances >= asked.top_p] = 0
    places = (chances.cumsum(axis=-1) < draw.random((len(chances), 1)) * chances.sum(axis=-1, keepdims=True)).sum(-1)
    return np.asarray(order[np.arange(len(order)), places])


def _reply(draw: Random, tokens: int, kl: float, asked: Asked, *, listed: bool) -> tuple[SampledReply, TokenScores]:
    (true,), (engine,) = _distributions(draw, 1, tokens, _scale_for(kl))
    ids, places = _drawn(draw, engine, asked), np.arange(tokens)
    likeliest = [list(enumerate(row)) for row in true[:, :20].tolist()] if listed else ()
    sampled = SampledReply.model_construct(ids=ids.tolist(), logprobs=engine[places, ids], texts=[""] * tokens)
    return sampled, TokenScores.model_construct(ids=ids.tolist(), logprobs=true[places, ids], likeliest=likeliest)


def state_of(draw: Random, size: Size, domain: str, noise: float, kl: float) -> str:
    """Judge one domain, as a run of this size would."""
    requests, is_sampler = [], domain == "sampler"
    for number in range(size.requests):
        asked = SAMPLER_SETTINGS[number % len(SAMPLER_SETTINGS)] if is_sampler else Asked()
        theirs = _reply(draw, size.tokens * (1 + is_sampler), kl, asked, listed=is_sampler)
        own, scores = _reply(draw, size.tokens, noise, asked, listed=False) if asked == Asked() else (None, None)
        baseline = Logprobs.model_construct(sampled=own, scores_of_its_own=scores)
        requests.append(Measured(PairKey(domain, str(number), 0), "", asked, *theirs, baseline, {}))
    return judge_domain(requests, DEFAULT_MAX_KL).state


def equal_engines(size: Size, noise: float, runs: int) -> Counter[str]:
    """Count the verdicts on two engines that differ only by their noise, over all five domains."""
    draw, verdicts = np.random.default_rng(1), Counter[str]()
    for _ in range(runs):
        states = {state_of(draw, size, domain, noise, noise) for domain in DOMAINS}
        verdicts["red" if "over" in states else "inconclusive" if "unclear" in states else "parity"] += 1
    return verdicts


def at_times_the_limit(times: float, size: Size, noise: float, runs: int) -> Counter[str]:
    draw, kl = np.random.default_rng(2), times * limit_of(noise, DEFAULT_MAX_KL)
    return Counter(state_of(draw, size, "long", noise, kl) for _ in range(runs))


def main() -> None:
    print("| Size | Noise | Equal: red | Equal: parity | Half the limit: red | Twice: red | Twice: passed |")
    for name, size, runs in (("CPU", ON_A_CPU, 400), ("GPU", ON_GPUS, 100)):
        for noise in NOISES:
            equal = equal_engines(size, noise, runs)
            half, twice = (at_times_the_limit(times, size, noise, runs) for times in (0.5, 2))
            counts = (equal["red"], equal["parity"], half["over"], twice["over"], twice["under"])
            print(f"| {name} | {noise:g} | {' | '.join(f'{count / runs:.1%}' for count in counts)} |", flush=True)


if __name__ == "__main__":
    main()
