"""A pair: both episodes, where they first differed, and why the candidate lost, if it did."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pytest_abgate.judge.contrast import contrast, prompt_drift, same_reply
from pytest_abgate.judge.turns import Signs, signs_of
from pytest_abgate.records import ROLES, Difference, Episode, Fault, PairCheck, PairKey, Role, Turn

Outcome = Literal["even", "both 0", "won", "lost", "unscored", "skipped", "scored", "scored 0"]
"""How a pair ended for the candidate. `scored` and `scored 0` are for a leg without a baseline."""
Status = Literal["new", "changed", "known", "mended", "shared", "finding"]
"""What a difference counts as. A `finding` only follows from arms that differ on purpose."""
CHOSE_DIFFERENTLY = "the arms chose differently"
SAMPLED_DIFFERENTLY = "the model sampled differently"
INPUTS_DIFFERED = "the arms were not asked the same"
NO_DIFFERENCE = "no difference on the wire"
OVERFLOW = "context overflow"
UNUSABLE = "the harness could not use its reply"
REFUSED = "both refuse"
DAMAGED = "a transcript is missing or damaged"
SAY_NOTHING_OF_THE_REPLY = ("prompt_drift", "settings_differ", "connection_error")
"""The faults that a turn can show although its reply is flawless."""


@dataclass(frozen=True)
class Divergence:
    """The first turn at which the two episodes of a pair differ."""

    turn: int
    """The turn's number, counted from 1, as the arm's replies are."""
    baseline: Turn | None
    candidate: Turn | None
    """Each arm's turn, or None where that arm's episode had already ended."""
    by_arms: bool
    """Whether both arms were asked the same, so that they caused the difference."""


@dataclass(frozen=True)
class Cause:
    """The reason why the candidate lost a pair."""

    name: str
    """The name of a fault, or one of the phrases at the top of this module."""
    turn: int | None = None
    detail: str = ""
    kind: str | None = None

    @classmethod
    def of(cls, sighting: "FaultAtTurn") -> "Cause":
        return cls(sighting.fault.name, sighting.turn, sighting.fault.detail, sighting.fault.kind)


@dataclass(frozen=True)
class FaultAtTurn:
    """A fault, and the number of the turn that showed it."""

    turn: int
    fault: Fault


Sightings = Mapping[Role, tuple[FaultAtTurn, ...]]
"""The faults that each arm showed in one pair."""


class Seen(NamedTuple):
    """One difference that exact evidence found in a pair."""

    played_by: Role | None
    """The arm whose recorded episode shows it, or None for a conformance case."""
    difference: Difference
    status: Status

    def as_cause(self) -> Cause:
        difference = self.difference
        return Cause(difference.fault, difference.turns[0], difference.detail, difference.kind or None)


# The pairs of a large run share these.
_NO_SIGHTINGS: Sightings = dict.fromkeys(ROLES, ())
_NO_SIGNS: Mapping[Role, Signs] = {}


@dataclass(frozen=True, slots=True)
class Pair:
    """Both arms' episodes of one trial of a task, and what comparing them showed."""

    key: PairKey
    baseline: Episode | None
    candidate: Episode | None
    sightings: Sightings = field(default_factory=lambda: _NO_SIGHTINGS)
    """The faults that each arm showed."""
    divergence: Divergence | None = None
    cause: Cause | None = None
    """Why the candidate lost. It is None unless the pair is lost."""
    has_prompts: bool = False
    """Whether both engines said what prompt they got."""
    ruling: Outcome | None = None
    """The outcome, if it is decided by something other than which reward is higher."""
    signs: Mapping[Role, Signs] = field(default_factory=lambda: _NO_SIGNS)
    damaged: bool = False
    """Whether a transcript could not be read. Neither arm's faults are then known, so that the counts stay fair."""
    check: PairCheck | None = None
    """What the cross-check found, once it has come to this pair."""
    differences: tuple[Seen, ...] = ()
    status: str | None = None
    """A word that says more than the outcome does, for a pair that exact evidence alone decides."""
    baseline_has_no_prompt: bool = False
    """Whether the baseline is the scripted arm, and its model has no chat template."""
    no_arm_serves_it: bool = False
    """Whether the test was skipped because its API is served by no arm."""
    refusal: str | None = None
    """The candidate's answer to a request of the user's that both arms refused."""

    def episode(self, role: Role) -> Episode | None:
        return self.baseline if role == "baseline" else self.candidate

    def reward(self, role: Role) -> float | None:
        episode = self.episode(role)
        return episode.reward if episode else None

    @property
    def served_by(self) -> str | None:
        """The model that the candidate's router chose for the turn at which the arms parted."""
        return self.divergence.candidate.served_by if self.divergence and self.divergence.candidate else None

    @property
    def outcome(self) -> Outcome:
        if self.ruling:
            return self.ruling
        baseline, candidate = map(self.reward, ROLES)
        if baseline is None or candidate is None:
            return "unscored"
        if baseline == candidate:
            return "both 0" if baseline == 0 else "even"
        return "won" if candidate > baseline else "lost"


def side_by_side(baseline: Sequence[Turn], candidate: Sequence[Turn]) -> tuple[list[Turn], list[Turn], int | None]:
    """Compare two episodes' turns until they part.

    Returns each side's turns, with the faults that show beside the other side added, and the index of the first turn
    that differs, or None.
    """
    left, right = list(baseline), list(candidate)
    said = ""
    for index, (ours, theirs) in enumerate(zip(baseline, candidate, strict=False)):
        if not _same_input(ours, theirs) or bool(ours.reply) != bool(theirs.reply):
            return left, right, index
        said += "\n".join(message.content for message in ours.incoming)
        if ours.reply and theirs.reply:
            left[index] = ours.model_copy(update={"faults": contrast(ours, theirs, said)})
            faults = contrast(theirs, ours, said)
            # Only the first requests are the same to the byte. Later ones hold each arm's own call ids.
            if index == 0 and ours.served_by == theirs.served_by and (drift := prompt_drift(ours, theirs)):
                faults += (drift,)
            right[index] = theirs.model_copy(update={"faults": faults})
            # Real models reason differently every time, but a known output has to come back the same throughout.
            hidden = [(reply.reasoning, reply.finish) for reply in (ours.reply, theirs.reply)]
            if not same_reply(ours.reply, theirs.reply) or (ours.exact and hidden[0] != hidden[1]):
                return left, right, index
    return left, right, None if len(left) == len(right) else min(len(left), len(right))


def _same_input(first: Turn, second: Turn) -> bool:
    said = [[(message.role, message.content.strip()) for message in turn.incoming] for turn in (first, second)]
    return said[0] == said[1]


def diagnose_alone(candidate: Episode, turns: Sequence[Turn]) -> Pair:
    """Make the pair of a scored episode in a leg without a baseline."""
    sightings: Sightings = {"baseline": (), "candidate": faults_in(turns)}
    ruling: Outcome = "scored" if candidate.reward else "scored 0"
    return Pair(candidate.key, None, candidate, sightings, ruling=ruling, signs={"candidate": signs_of(turns)})


def without_detail(baseline: Episode | None, candidate: Episode) -> Pair:
    """Make the pair of scored episodes, one of whose transcripts cannot be read."""
    pair = Pair(candidate.key, baseline, candidate) if baseline else diagnose_alone(candidate, ())
    return dataclasses.replace(pair, damaged=True, cause=Cause(DAMAGED) if pair.outcome == "lost" else None)


def faults_in(turns: Sequence[Turn]) -> tuple[FaultAtTurn, ...]:
    return tuple(FaultAtTurn(number, fault) for number, turn in enumerate(turns, start=1) for fault in turn.faults)


def diagnose(
    baseline: Episode, candidate: Episode, turns: tuple[Sequence[Turn], Sequence[Turn]], harmless: Collection[str]
) -> Pair:
    """Compare two scored episodes. The `harmless` faults are never taken for the cause of a loss."""
    left, right, index = side_by_side(*turns)
    divergence = None
    if index is not None:
        ours, theirs = (side[index] if index < len(side) else None for side in (left, right))
        divergence = Divergence(index + 1, ours, theirs, by_arms=bool(ours and theirs and _same_input(ours, theirs)))
    sightings = dict(zip(ROLES, map(faults_in, (left, right)), strict=True))
    lost = Pair(baseline.key, baseline, candidate).outcome == "lost"
    cause = _cause(candidate, right, sightings, divergence, harmless) if lost else None
    has_prompts = all(side and _has_prompt(side[0]) for side in turns)
    signs = dict(zip(ROLES, map(signs_of, turns), strict=True))
    return Pair(baseline.key, baseline, candidate, sightings, divergence, cause, has_prompts, signs=signs)


def _has_prompt(turn: Turn) -> bool:
    return (turn.engine.prompt if turn.engine else turn.prompt) is not None


def _cause(
    candidate: Episode,
    turns: Sequence[Turn],
    sightings: Sightings,
    divergence: Divergence | None,
    harmless: Collection[str],
) -> Cause:
    """Choose the cause of a loss: the fault that ended the episode, else the candidate's first own fault."""
    seen = [sighting for sighting in sightings["candidate"] if sighting.fault.name not in SAY_NOTHING_OF_THE_REPLY]
    # Only a comparison with the known output gives a fault its kind, and that proves the cause.
    if proven := next((sighting for sighting in seen if sighting.fault.kind), None):
        return Cause.of(proven)
    if candidate.blame == "arm" and turns:
        if last := next((sighting for sighting in seen if sighting.turn == len(turns)), None):
            return Cause.of(last)
        if turns[-1].error:
            return Cause(OVERFLOW, len(turns), turns[-1].error.removeprefix(f"{OVERFLOW}: "))
    harmful = [sighting for sighting in seen if sighting.fault.name not in harmless]
    if divergence and (first := _first_of_its_own(harmful, sightings["baseline"], divergence.turn)):
        return Cause.of(first)
    if candidate.blame == "arm":
        return Cause(UNUSABLE, len(turns) or None, (candidate.cause or "").removeprefix(f"{UNUSABLE}: "))
    if divergence is None:
        return Cause(NO_DIFFERENCE)
    return Cause(CHOSE_DIFFERENTLY if divergence.by_arms else INPUTS_DIFFERED, divergence.turn)


def _first_of_its_own(
    candidate: Sequence[FaultAtTurn], baseline: Sequence[FaultAtTurn], parted: int
) -> FaultAtTurn | None:
    """Find the first fault that only the candidate shows, from the turn at which the arms parted."""
    for sighting in candidate:
        # At the divergence the arms were asked the same, so only the baseline's reply there excuses a fault.
        excused = {each.fault.name for each in baseline if parted < sighting.turn or each.turn == sighting.turn}
        if sighting.turn >= parted and sighting.fault.name not in excused:
            return sighting
    return None
