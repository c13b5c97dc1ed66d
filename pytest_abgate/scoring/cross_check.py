"""What the cross-check of a whole run shows: its counts, its defects, and whether the frontends are equivalent."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from pytest_abgate.diagnose.pairs import Pair
from pytest_abgate.records import CrossCheckRules, Difference, EpisodeCheck, Manifest, PairKey, Role
from pytest_abgate.scoring.cause_lines import CauseLine
from pytest_abgate.scoring.defects import DefectGroup, DefectGroups, DefectStatus, Instance
from pytest_abgate.scoring.faults import Advice
from pytest_abgate.stats.verdict import conversations_for
from pytest_abgate.summary import CheckedDomain, CrossCheckCounts

FAILING: tuple[DefectStatus, ...] = ("new", "shared")
"""The statuses that make a regression. Only a strict run has shared defects."""
_SHOWN = 5
_NOT_REACHED = "the cross-check did not get to them. --leg-resume finishes it"
_LEADS: dict[DefectStatus, str] = {"known": "known: ", "mended": "only the baseline has ", "finding": ""}


def status_of(difference: Difference, key: PairKey, manifest: Manifest) -> DefectStatus:
    """Say whether a difference is a finding, the baseline's defect, or a known or a new defect of the candidate."""
    if difference.arm != "candidate":
        return "mended" if difference.arm else "finding"
    known = manifest.rules.cross_check.known if manifest.rules.cross_check else ()
    is_listed = any(each.matches(key, difference.fault, difference.kind) for each in known)
    if is_listed or difference.fault in manifest.rules.known_faults:
        return "known"
    return "shared" if difference.shared else "new"


class CrossCheckResult:
    """The cross-checks of some pairs, added up."""

    def __init__(self, manifest: Manifest, pairs: Sequence[Pair]) -> None:
        self._manifest, self._pairs = manifest, pairs
        self._rules = manifest.rules.cross_check or CrossCheckRules()
        self._episodes: list[EpisodeCheck] = [each for pair in pairs if pair.check for each in pair.check.episodes]

    @functools.cached_property
    def groups(self) -> list[DefectGroup]:
        """The defects and the findings."""
        groups = DefectGroups()
        for pair in self._pairs:
            for episode in pair.check.episodes if pair.check else ():
                for each in episode.differences:
                    instance = Instance(pair.key, episode.played_by, each.turns, each.detail)
                    groups.add(each.fault, each.kind, status_of(each, pair.key, self._manifest), instance)
        return groups.in_order()

    def with_status(self, *statuses: DefectStatus) -> list[DefectGroup]:
        return [group for group in self.groups if group.status in statuses]

    @property
    def defects(self) -> list[DefectGroup]:
        return self.with_status(*FAILING, "known", "mended")

    @functools.cached_property
    def unchecked(self) -> Counter[str]:
        """The turns that were not checked, by reason."""
        reasons = sum((Counter(each.unchecked) for each in self._episodes), Counter())
        unreached = [pair.episode(role) for pair in self._pairs if not pair.check for role in self._manifest.players]
        reasons[_NOT_REACHED] = sum(each.agent.calls for each in unreached if each and each.reward is not None)
        if self._rules.turns is not None and len(self._pairs) == len(self._manifest.pairs):
            is_whole = all(pair.check for pair in self._pairs)
            reasons[_NOT_REACHED] = 0 if is_whole else self._rules.turns - sum(each.turns for each in self._episodes)
        return +reasons

    @functools.cached_property
    def counts(self) -> CrossCheckCounts:
        def total(name: str) -> int:
            return sum(getattr(each, name) for each in self._episodes)

        turns = total("turns") + self.unchecked[_NOT_REACHED]
        return CrossCheckCounts(
            turns=turns,
            same=total("same"),
            prompt_differs=total("prompt_differs"),
            reply_differs=total("reply_differs"),
            settings_differ=total("settings_differ") if total("settings_compared") else None,
            unchecked=self.unchecked.total(),
            equivalent=0 < turns == total("same"),
            conversations=len({each.conversation for each in self._episodes if each.conversation}),
        )

    def figures(self) -> dict[str, Any]:
        """The keys of the summary that the cross-check fills."""
        domains: dict[str, list[Pair]] = {}
        for pair in self._pairs:
            domains.setdefault(pair.key.domain, []).append(pair)
        return {
            "cross_check": self.counts,
            "cross_check_by_domain": {
                name: CheckedDomain(pairs=len(pairs), counts=CrossCheckResult(self._manifest, pairs).counts)
                for name, pairs in domains.items()
            },
            "defects": tuple(group.summary() for group in self.defects),
        }

    def fault_counts(self, role: Role) -> dict[str, int]:
        """The number of turns in which an arm shows each proven fault."""
        turns: dict[str, set[object]] = {}
        for group in self.defects:
            if group.arm == role or group.status == "shared":
                places = {(each.key, each.played_by, turn) for each in group.instances for turn in each.turns}
                turns.setdefault(group.fault, set()).update(places)
        return {name: len(places) for name, places in sorted(turns.items())}

    def proof(self) -> str | None:
        """The reason for a regression, if the candidate has a new defect."""
        if not (new := self.with_status(*FAILING)):
            return None
        tests = {key for group in new for key in group.tests}
        return f"the cross-check proves {len(new)} new defect(s) of the candidate, in {len(tests)} test(s)"

    def causes(self, advice: Advice, seen: Sequence[CauseLine] = ()) -> list[CauseLine]:
        """One line for each new defect, and then those of the causes `seen` on the wire that no defect explains.

        A fault that was seen, and that has one proven defect, is given once, with both.
        """
        new = self.with_status(*FAILING)
        defects_of_a_fault = Counter(group.fault for group in new)
        unexplained = {line.name: line for line in seen}
        causes = []
        for group in new[:_SHOWN]:
            if group.fault in unexplained and defects_of_a_fault[group.fault] == 1:
                line = unexplained.pop(group.fault)
                causes.append(line._replace(sentence=f"{line.sentence}; proven: {group.extent}"))
            else:
                sentence = f"{group} ({group.instances[0].detail}); check {advice(group.fault) or 'its log'}"
                causes.append(CauseLine(group.fault, sentence, group.instances[0].key))
        return [*causes, *unexplained.values()]

    def findings(self) -> Iterator[str]:
        for status, lead in _LEADS.items():
            yield from (f"{lead}{group} ({group.instances[0].detail})" for group in self.with_status(status)[:_SHOWN])
        if more := sum(len(self.with_status(status)[_SHOWN:]) for status in (*FAILING, *_LEADS)):
            yield f"the cross-check found {more} more kinds of difference, which failures.md lists"
        for reason, turns in self.unchecked.most_common(_SHOWN):
            yield f"the cross-check left {turns:,} turn(s) unchecked: {reason}"

    def agreement(self) -> str:
        """Say how far the frontends agree."""
        counts = self.counts
        if not counts.equivalent:
            return f"the frontends agree on {counts.same:,} of {counts.turns:,} turns"
        limits = [] if self._rules.streams else ["whole replies only"]
        if counts.settings_differ is None:
            limits.append("the engines' settings are unknown")
        remark = f" ({'; '.join(limits)})" if limits else ""
        return f"the frontends are equivalent on all {counts.turns:,} turns{remark}"

    def parity(self) -> tuple[bool, str]:
        """Decide whether equivalence shows parity, and give the reason either way."""
        counts, tolerance = self.counts, self._manifest.rules.tolerance
        if not counts.equivalent or counts.settings_differ is None:
            return False, self.agreement()
        if self._rules.engines_differ:
            return False, f"{self.agreement()}, but the arms may still differ, since {self._rules.engines_differ}"
        needed, share = conversations_for(tolerance), f"{tolerance * 100:g}%"
        if needed is None or counts.conversations < needed:
            enough = f"{needed:,} would show parity" if needed else "no number shows parity at a tolerance of 0"
            return False, f"{self.agreement()}, of {counts.conversations:,} distinct conversations; {enough}"
        return True, (
            f"{self.agreement()}, and {counts.conversations:,} distinct conversations rule out that more than {share} "
            "of them differ"
        )
