"""Stops a run early whose baseline, or lone candidate, passes the probe but fails the suite's own requests."""

from collections import Counter
from collections.abc import Sequence

from pytest_abgate.errors import RunError
from pytest_abgate.records import PairKey, Role

FIRST_EPISODES = 12
"""If a failed request ends so many of a domain's first episodes, we expect the same of the domain's others."""


class RefusalWatch:
    """Watches the first episodes of each domain, in the leg's order, so that timing cannot change the result."""

    def __init__(self, role: Role, keys: Sequence[PairKey], all_pairs: int) -> None:
        self._role, self._all_pairs = role, all_pairs
        self._sizes: Counter[str] = Counter()
        self._awaited: dict[str, set[PairKey]] = {}
        for key in keys:
            self._sizes[key.domain] += 1
            if self._sizes[key.domain] <= FIRST_EPISODES:
                self._awaited.setdefault(key.domain, set()).add(key)

    def failed(self, key: PairKey, error: str) -> None:
        """Note that a failed request ended an episode. Raise `RunError` once most episodes are bound to end so."""
        self._awaited[key.domain].discard(key)
        refused = sum(self._sizes[domain] for domain, awaited in self._awaited.items() if not awaited)
        # A small run is as good as over by now, and its verdict says the same.
        if refused > max(self._all_pairs / 2, 2 * FIRST_EPISODES):
            raise RunError(
                f"nothing was measured: the {self._role} answers a probe, but fails the suite's requests, with {error}",
                arm=self._role,
            )
