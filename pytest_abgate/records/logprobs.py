"""What the logprobs suite keeps of one request: each sampled id, and its logprob on each arm."""

from pytest_abgate.records.base import Record


class Asked(Record):
    """The distribution that a request asks for. By default it is the model's own."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0

    def __str__(self) -> str:
        changed = self.model_dump(exclude_defaults=True) or {"temperature": 1}
        return " and ".join(f"{name} = {value:g}" for name, value in changed.items())


class SampledReply(Record):
    """The tokens that an engine drew, each with its text and with the logprob that the engine reported."""

    ids: tuple[int, ...]
    logprobs: tuple[float, ...]
    texts: tuple[str, ...]
    met_its_condition: bool = True
    """Whether a `cached` request was shown to hit the cache, or a `batched` one to overlap with others."""


class TokenScores(Record):
    """The logprobs that an engine gives to tokens which it reads as part of a prompt."""

    ids: tuple[int, ...]
    logprobs: tuple[float, ...]
    likeliest: tuple[tuple[tuple[int, float], ...], ...] = ()
    """For each token, the likeliest ids at its place with their logprobs. Only the sampler's test needs them."""


class Logprobs(Record):
    """One arm's part in one request. The candidate only samples, and the baseline also scores both replies."""

    prompt: tuple[int, ...]
    prompt_end: str
    """The text of the prompt's last tokens."""
    asked: Asked = Asked()
    sampled: SampledReply | None = None
    scores_of_its_own: TokenScores | None = None
    scores_of_the_candidate: TokenScores | None = None
    connection_error: str | None = None
    """The reset or the 502 that an earlier attempt at this request met."""


class LogprobRules(Record):
    """How the divergence between two engines is judged."""

    max_kl: float
    against_reference: bool
    """Whether the baseline is the reference, so that an engine which differs from it is wrong."""
