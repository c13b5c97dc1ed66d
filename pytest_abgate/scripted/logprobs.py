"""The log-probabilities that every scripted engine gives."""

CHOSEN = -0.25
"""The log-probability of each token that the model writes."""
_OTHERS = range(65, 91)
"""Tokens that any vocabulary has. In a generated one, they are the capital letters."""


def likeliest(token: int, count: int) -> list[tuple[int, float]]:
    """The likeliest tokens at the place where the model wrote this one, with their log-probabilities."""
    tokens = [token, *(other for other in _OTHERS if other != token)][: max(count, 0)]
    return [(each, CHOSEN - 2 * rank) for rank, each in enumerate(tokens)]
