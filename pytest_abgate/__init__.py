"""Benchmarks as tests: did my gateway, parser or router make the model worse, and where?

pytest imports this module at every start, so it imports nothing until it is asked.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_abgate.stats.rewards import compare

__all__ = ["compare"]


def __getattr__(name: str) -> object:
    if name == "compare":
        from pytest_abgate.stats.rewards import compare

        return compare
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
