"""Counts the faults that a run's wire and its replay showed, and the connection errors of its cross-check."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_abgate.judge.contract import CONNECTION_ERROR
from pytest_abgate.judge.replay import STREAM_MISMATCH, drift_gaps, is_a_mismatch, lost_its_calls, replay_faults
from pytest_abgate.records import ROLES, Fault, PairKey, Replayed, ReplayMode, Role
from pytest_abgate.stats.significance import excess_faults
from pytest_abgate.verdict.pairs import Pair

Answers = Sequence[tuple[Replayed, Replayed]]
"""The control's and the candidate's answer to each replayed request."""


class Example(NamedTuple):
    """Where the candidate first showed a fault."""

    key: PairKey
    turn: int
    detail: str
    replayed: ReplayMode | None


class Strays(NamedTuple):
    """How often each arm's replayed calls are not the recorded ones, with no fault to explain it."""

    control: int
    candidate: int
    first: Replayed


@dataclass
class FaultsSeen:
    """The faults that each arm showed, by task.

    Only scored pairs and requests that both arms replayed are counted, so both arms' counts cover the same work.
    """

    by_task: dict[Role, dict[str, Counter[Hashable]]] = field(
        default_factory=lambda: {role: defaultdict(Counter) for role in ROLES}
    )
    first: dict[str, Example] = field(default_factory=dict)
    prompt_gaps: Sequence[tuple[Replayed, int]] = ()
    """How many more prompt tokens the candidate counted, for each replayed request."""
    strays: Strays | None = None
    """It is None unless the candidate strays significantly more than the control does."""

    def add(self, role: Role, key: PairKey, turn: int, fault: Fault, replayed: ReplayMode | None = None) -> None:
        self.by_task[role][fault.name][key.task_key] += 1
        if role == "candidate":
            self.first.setdefault(fault.name, Example(key, turn, fault.detail, replayed))

    def totals(self, role: Role) -> dict[str, int]:
        return {name: tasks.total() for name, tasks in sorted(self.by_task[role].items())}


def faults_seen(pairs: Sequence[Pair], answers: Answers, known_faults: Sequence[str]) -> FaultsSeen:
    """Count the faults of the pairs, and of both arms' answers to replayed requests."""
    faults = FaultsSeen(prompt_gaps=drift_gaps(answers), strays=_strays(answers))
    for pair in pairs:
        for role, sightings in pair.sightings.items():
            for sighting in sightings:
                faults.add(role, pair.key, sighting.turn, sighting.fault)
        if pair.check is None:
            continue
        for episode in pair.check.episodes:
            for error in episode.connection_errors:
                faults.add(error.arm, pair.key, error.turn, Fault(name=CONNECTION_ERROR.name, detail=error.detail))
    for own_answers in zip(*answers, strict=True):
        for answer, fault in replay_faults(own_answers):
            is_accepted = is_a_mismatch(fault) and STREAM_MISMATCH.name in known_faults
            counted = fault.model_copy(update={"name": STREAM_MISMATCH.name}) if is_accepted else fault
            faults.add(answer.arm, answer.key, answer.turn, counted, answer.mode)
    for answer, gap in faults.prompt_gaps:
        if gap:
            faults.add(
                "candidate", answer.key, answer.turn, Fault(name="prompt_drift", detail=f"{gap:+} prompt tokens")
            )
    return faults


def _strays(answers: Answers) -> Strays | None:
    """Straying is no fault by itself, since a harmless difference in the prompt can make a model choose differently."""
    unexplained = [both for both in answers if not any(answer.faults or lost_its_calls(answer) for answer in both)]
    control, candidate = (
        Counter(both[side].key.task_key for both in unexplained if both[side].changed) for side in (0, 1)
    )
    if not excess_faults({"changed": dict(control.items())}, {"changed": dict(candidate.items())}):
        return None
    return Strays(control.total(), candidate.total(), next(answer for _, answer in unexplained if answer.changed))
