"""Counts a run's faults, and groups its losses by cause."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from pytest_abgate.diagnose.pairs import CHOSE_DIFFERENTLY, INPUTS_DIFFERED, SAMPLED_DIFFERENTLY, Pair
from pytest_abgate.diagnose.replay import describe_drift, drift_gaps, lost_its_calls, replay_faults
from pytest_abgate.records import ROLES, Fault, PairKey, Replayed, Role
from pytest_abgate.scoring.cause_lines import CauseLine
from pytest_abgate.stats.faults import excess_faults

Advice = Callable[[str], str | None]
"""Says what to check on the candidate for a fault, given its name."""
_NO_CAUSE = {
    CHOSE_DIFFERENTLY: "; no fault was seen",
    INPUTS_DIFFERED: "; no cause can be told",
    SAMPLED_DIFFERENTLY: "; the frontends are not at fault",
}


@dataclass
class FaultsSeen:
    """The faults that each arm showed, by task.

    Only scored pairs and requests that both arms replayed are counted, so both arms' counts cover the same work.
    """

    advice: Advice
    by_task: dict[Role, dict[str, Counter[Hashable]]] = field(
        default_factory=lambda: {role: defaultdict(Counter) for role in ROLES}
    )
    first: dict[str, tuple[PairKey, str]] = field(default_factory=dict)
    """The pair in which the candidate first shows each fault, with the turn and what was seen."""
    drift: str | None = None
    """A sentence on how the candidate's prompts differed in the replay, if they did."""
    changes: str | None = None
    """A sentence that says so, if the candidate strays from the recorded calls more than the control does."""

    def add(self, role: Role, key: PairKey, turn: int, fault: Fault, how: str = "") -> None:
        self.by_task[role][fault.name][key.task_key] += 1
        if role == "candidate":
            self.first.setdefault(fault.name, (key, f"turn {turn}{how} ({fault.detail})"))

    def totals(self, role: Role) -> dict[str, int]:
        return {name: tasks.total() for name, tasks in sorted(self.by_task[role].items())}

    def example(self, name: str) -> CauseLine:
        """Say where the candidate first showed a fault, and what to check."""
        key, seen = self.first[name]
        return CauseLine(name, f"{name}: first at {key}, {seen}; check {self.advice(name)}", key)


def faults_seen(pairs: Sequence[Pair], answers: Sequence[tuple[Replayed, Replayed]], advice: Advice) -> FaultsSeen:
    """Count the faults of the pairs, and of both arms' answers to replayed requests."""
    faults = FaultsSeen(advice)
    for pair in pairs:
        for role, sightings in pair.sightings.items():
            for sighting in sightings:
                faults.add(role, pair.key, sighting.turn, sighting.fault)
    for own_answers in zip(*answers, strict=True):
        for answer, fault in replay_faults(own_answers):
            faults.add(answer.arm, answer.key, answer.turn, fault, f", replayed ({answer.mode})")
    gaps = drift_gaps(answers)
    for answer, gap in gaps:
        if gap:
            faults.add(
                "candidate", answer.key, answer.turn, Fault(name="prompt_drift", detail=f"{gap:+} prompt tokens")
            )
    faults.drift = describe_drift(gaps)
    faults.changes = _changes(answers)
    return faults


def _changes(answers: Sequence[tuple[Replayed, Replayed]]) -> str | None:
    """Say whether the candidate's replayed calls change more often than the control's.

    That is no fault by itself, since a harmless difference in the prompt can make a model choose differently.
    """
    unexplained = [both for both in answers if not any(answer.faults or lost_its_calls(answer) for answer in both)]
    control, candidate = (
        Counter(both[side].key.task_key for both in unexplained if both[side].changed) for side in (0, 1)
    )
    if not excess_faults({"changed": dict(control.items())}, {"changed": dict(candidate.items())}):
        return None
    first = next(answer for _, answer in unexplained if answer.changed)
    return (
        f"replayed, the candidate's calls differ from the recorded ones {candidate.total()} times, and the control's "
        f"{control.total()}; first at {first.key}, turn {first.turn}; no fault was seen"
    )


def loss_causes(pairs: Sequence[Pair], advice: Advice) -> Iterator[CauseLine]:
    """Yield each cause of a loss, the commonest first."""
    lost = [(pair, pair.cause) for pair in pairs if pair.cause]
    for name, count in Counter(cause.name for _, cause in lost).most_common():
        pair, cause = next(each for each in lost if each[1].name == name)
        where = f"first at {pair.key}" + (f", turn {cause.turn}" if cause.turn else "")
        remedy = f"; check {advice(name)}" if advice(name) else _NO_CAUSE.get(name, "")
        models = Counter(each.served_by for each, its in lost if its.name == name and each.served_by)
        served = "".join(f", {times} served by {model}" for model, times in models.most_common())
        yield CauseLine(name, f"{name}: {count} of {len(lost)} lost pairs{served}; {where}{remedy}", pair.key)


def fault_findings(faults: FaultsSeen, explained: Collection[str]) -> list[str]:
    """Describe the faults that the candidate has more of, apart from those that are already `explained`."""
    baseline = faults.totals("baseline")
    findings = [
        faults.drift if name == "prompt_drift" and faults.drift else faults.example(name).sentence
        for name, count in faults.totals("candidate").items()
        if count > baseline.get(name, 0) and name not in explained
    ]
    if faults.changes:
        findings.append(faults.changes)
    return findings
