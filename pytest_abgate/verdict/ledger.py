"""The one ledger of what exact evidence found. It groups equal differences into defects, and gives each its status."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_abgate.judge.comparison import is_on_purpose
from pytest_abgate.judge.prompts import PROMPT_CHANGED
from pytest_abgate.records import Difference, KnownDifference, Manifest, PairKey, Role, Usage
from pytest_abgate.verdict.known import KnownEntries, Symptom
from pytest_abgate.verdict.pairs import Pair, Seen, Status

_ORDER: tuple[Status, ...] = ("new", "changed", "known", "shared", "mended", "finding")
_NO_PROMPT = Difference(
    fault=PROMPT_CHANGED.name,
    kind="the scripted baseline has no prompt to compare with",
    detail="this model has no chat template, so only a real baseline can check the candidate's prompts",
    arm=None,
    turns=(1,),
)


class Instance(NamedTuple):
    """The turns of one episode that show a defect, and what was seen at the first of them."""

    key: PairKey
    played_by: Role | None
    """The arm whose recorded episode it is, or None for a conformance case."""
    turns: tuple[int, ...]
    detail: str
    trigger: tuple[str, ...]


@dataclass
class DefectGroup:
    """One defect, with every place that shows it."""

    fault: str
    kind: str | None
    status: Status
    instances: list[Instance] = field(default_factory=list)
    is_too_frequent: bool = False
    """Whether a known entry describes it, but at a far lower rate."""
    is_of_requests: bool = False
    """Whether its tests are the user's own requests, each of which is a single turn."""

    @property
    def tests(self) -> list[PairKey]:
        return list(dict.fromkeys(each.key for each in self.instances))

    @property
    def turns(self) -> int:
        return len(places_of(self.instances))

    @property
    def arm(self) -> Role:
        return "baseline" if self.status == "mended" else "candidate"


def places_of(instances: Sequence[Instance]) -> set[tuple[PairKey, Role | None, int]]:
    return {(each.key, each.played_by, turn) for each in instances for turn in each.turns}


def symptom_of(difference: Difference) -> Symptom:
    return Symptom(difference.fault, difference.kind or None, difference.trigger)


def status_of(difference: Difference, key: PairKey, manifest: Manifest, known: KnownEntries | None) -> Status:
    """Give a difference its status. Whether it shows too often to be known, only the whole run can tell."""
    rules = manifest.rules.cases or manifest.rules.cross_check
    if difference.arm == "baseline":
        return "mended"
    if is_on_purpose(difference, bool(rules and rules.prompts_may_differ)):
        return "finding"
    if difference.shared and not manifest.rules.strict:
        return "shared"
    if known and (known.covers_the_fault(symptom_of(difference)) or known.matching(key, symptom_of(difference))):
        return "known"
    if difference.arm is None:
        return "changed"
    return "shared" if difference.shared else "new"


def regressing_statuses(manifest: Manifest) -> tuple[Status, ...]:
    return ("new", "shared") if manifest.rules.strict else ("new",)


class Ledger:
    """The defects of some pairs, with the new ones first, and then by the number of their tests."""

    def __init__(self, manifest: Manifest, pairs: Sequence[Pair]) -> None:
        self._manifest, self._known = manifest, KnownEntries(manifest)
        self.turns = sum(pair.check.turns if pair.check else not manifest.rules.cross_check for pair in pairs)
        """The number of turns or tests that were looked at."""
        sightings = list(self._sightings(pairs))
        exceeded = self._exceeded(sightings) if len(pairs) > 1 or len(manifest.pairs) == 1 else set()
        groups: dict[tuple[str, str, Status], DefectGroup] = {}
        for key, (played_by, difference, status) in sightings:
            is_too_frequent = status == "known" and self._has_only(exceeded, key, difference)
            given = status_of(difference, key, manifest, None) if is_too_frequent else status
            group = DefectGroup(
                difference.fault, difference.kind or None, given, is_of_requests=manifest.rules.requests
            )
            group = groups.setdefault((difference.fault, difference.kind, given), group)
            group.instances.append(Instance(key, played_by, difference.turns, difference.detail, difference.trigger))
            group.is_too_frequent |= is_too_frequent
        self.groups = sorted(groups.values(), key=lambda group: (_ORDER.index(group.status), -len(group.tests)))

    def _sightings(self, pairs: Sequence[Pair]) -> Iterator[tuple[PairKey, Seen]]:
        for pair in sorted(pairs, key=_size) if self._manifest.rules.cases else pairs:
            yield from ((pair.key, each) for each in pair.differences)
            if pair.baseline_has_no_prompt:
                yield pair.key, Seen(None, _NO_PROMPT, status_of(_NO_PROMPT, pair.key, self._manifest, self._known))

    def _exceeded(self, sightings: Sequence[tuple[PairKey, Seen]]) -> set[KnownDifference]:
        """Find the entries whose difference shows far more often than they say."""
        places: dict[KnownDifference, set[object]] = defaultdict(set)
        for key, (played_by, difference, status) in sightings:
            if status != "known":
                continue
            for entry in self._known.matching(key, symptom_of(difference)):
                places[entry].update((key, played_by, turn) for turn in difference.turns)
        return {entry for entry, seen in places.items() if not self._known.allows(entry, len(seen), self.turns)}

    def _has_only(self, entries: set[KnownDifference], key: PairKey, difference: Difference) -> bool:
        symptom = symptom_of(difference)
        if not entries or self._known.covers_the_fault(symptom):
            return False
        return entries.issuperset(self._known.matching(key, symptom))

    def with_status(self, *statuses: Status) -> list[DefectGroup]:
        return [group for group in self.groups if group.status in statuses]

    @property
    def regressions(self) -> list[DefectGroup]:
        return self.with_status(*regressing_statuses(self._manifest))

    @property
    def changes(self) -> list[DefectGroup]:
        return self.with_status("changed")

    @property
    def defects(self) -> list[DefectGroup]:
        """All but what follows from a difference that the leg has on purpose."""
        return [group for group in self.groups if group.status != "finding"]

    def fault_counts(self, role: Role) -> dict[str, int]:
        """The number of turns in which an arm shows each fault."""
        instances: dict[str, list[Instance]] = defaultdict(list)
        for group in self.defects:
            if group.arm == role or group.status == "shared":
                instances[group.fault] += group.instances
        return {name: len(places_of(each)) for name, each in sorted(instances.items())}


def _size(pair: Pair) -> tuple[int, bool]:
    """Order the tests from the smallest. One without usage has no reply, and so its request is all that there is."""
    usage = pair.candidate.agent if pair.candidate else Usage()
    return (usage.prompt or 0) // 64 + (usage.completion or 0), not pair.key.task.endswith("-whole")
