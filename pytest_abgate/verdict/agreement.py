"""How far a run's cross-check got, and whether it shows the frontends to be equivalent."""

import functools
from collections import Counter
from collections.abc import Sequence

from pytest_abgate.records import CrossCheckRules, EpisodeCheck, Manifest
from pytest_abgate.verdict.pairs import Pair
from pytest_abgate.verdict.scores import conversations_for
from pytest_abgate.verdict.summary import CheckedDomain, CrossCheckCounts


class Agreement:
    """The cross-checks of some pairs, added up."""

    def __init__(self, manifest: Manifest, pairs: Sequence[Pair]) -> None:
        self._manifest, self._pairs = manifest, pairs
        self.rules = manifest.rules.cross_check or CrossCheckRules()
        self._episodes: list[EpisodeCheck] = [each for pair in pairs if pair.check for each in pair.check.episodes]
        self.unchecked = sum((Counter(each.unchecked) for each in self._episodes), Counter())
        """The turns that the cross-check came to and could not check, by reason."""
        self.conversations_needed = conversations_for(manifest.rules.tolerance)

    @functools.cached_property
    def unreached(self) -> int:
        """The number of turns that the cross-check did not come to."""
        left = [pair for pair in self._pairs if not pair.check]
        if left and self.rules.turns is not None and len(self._pairs) == len(self._manifest.pairs):
            return self.rules.turns - sum(each.turns for each in self._episodes)
        episodes = [pair.episode(role) for pair in left for role in self._manifest.players]
        return sum(each.agent.calls for each in episodes if each and each.reward is not None)

    @functools.cached_property
    def counts(self) -> CrossCheckCounts:
        def total(name: str) -> int:
            return sum(getattr(each, name) for each in self._episodes)

        turns = total("turns") + self.unreached
        return CrossCheckCounts(
            turns=turns,
            same=total("same"),
            prompt_differs=total("prompt_differs"),
            reply_differs=total("reply_differs"),
            settings_differ=total("settings_differ") if total("settings_compared") else None,
            unchecked=self.unchecked.total() + self.unreached,
            equivalent=0 < turns == total("same"),
            conversations=len({each.conversation for each in self._episodes if each.conversation}),
        )

    def by_domain(self) -> dict[str, CheckedDomain]:
        domains: dict[str, list[Pair]] = {}
        for pair in self._pairs:
            domains.setdefault(pair.key.domain, []).append(pair)
        return {
            name: CheckedDomain(pairs=len(pairs), counts=Agreement(self._manifest, pairs).counts)
            for name, pairs in domains.items()
        }

    @property
    def shows_parity(self) -> bool:
        """Whether the frontends are equivalent on enough conversations, in front of engines that are the same."""
        counts, needed = self.counts, self.conversations_needed
        is_enough = needed is not None and counts.conversations >= needed
        return counts.equivalent and counts.settings_differ is not None and not self.rules.engines_differ and is_enough
