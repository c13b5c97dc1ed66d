"""What a run has recorded so far. It is read from the folder, so a live run and a saved one are judged alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_abgate.records import (
    ROLES,
    Ending,
    Episode,
    Exchange,
    Manifest,
    ModelCounts,
    PairCheck,
    PairKey,
    Replayed,
    Role,
    Routing,
    Sample,
    Transcript,
    Turn,
    TurnDetail,
)
from pytest_abgate.stats.scores import TaskRewards
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.store.writer import Attempt

_RECENT = 256


@dataclass
class RunRecords:
    """A run's manifest, episodes and replayed requests in memory. Transcripts and wire are read on demand."""

    manifest: Manifest
    episodes: dict[tuple[Role, PairKey], Episode]
    transcript_of: Callable[[Episode], Transcript]
    samples: list[Sample] | None = None
    replays: dict[tuple[Role, Sample], Replayed] = field(default_factory=dict)
    ending: Ending | None = None
    spare_trials: dict[tuple[Role, tuple[str, str]], list[float]] = field(default_factory=dict)
    """When saved results are compared, the rewards of the trials that only one side planned, by task."""
    router_counts: dict[tuple[Role, str], Routing] = field(default_factory=dict)
    """A router's counts in each sitting: the first run, and each resume."""
    wire_of: Callable[[Episode], list[Exchange] | None] = lambda episode: []
    dropped: dict[Role, list[Episode]] = field(default_factory=dict)
    """Each arm's attempts that a later attempt replaced. Another program's results have no entry."""
    own_prices: dict[Role, dict[str, tuple[float, float]]] = field(default_factory=dict)
    """When runs are compared, the prices that each side's own run gave."""
    checks: dict[PairKey, PairCheck] = field(default_factory=dict)
    details_of: Callable[[PairKey], list[TurnDetail]] = lambda key: []
    _recent: dict[tuple[Role, PairKey], Transcript] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: RunFolder) -> "RunRecords":
        manifest, attempts = folder.manifest(), folder.attempts()
        episodes = {(each.arm, each.key): each for each in attempts}
        dropped = [each for each in attempts if each is not episodes[each.arm, each.key]]
        return cls(
            manifest=manifest,
            episodes=episodes,
            dropped={role: [each for each in dropped if each.arm == role] for role in manifest.roles},
            transcript_of=folder.transcript,
            samples=folder.samples(),
            replays=folder.replays(),
            ending=folder.ending(),
            wire_of=folder.wire,
            router_counts=folder.router_counts(),
            checks=folder.checks(),
            details_of=folder.details,
        )

    def share_keys(self, keys: Iterable[PairKey]) -> None:
        """Use these objects for the manifest's equal keys, so that a large run does not hold each key twice."""
        shared = {key: key for key in keys}
        pairs = tuple(shared.get(key, key) for key in self.manifest.pairs)
        self.manifest = self.manifest.model_copy(update={"pairs": pairs})

    def scored(self, role: Role, key: PairKey) -> Episode | None:
        """Return an arm's episode if it has a reward, and None otherwise."""
        episode = self.episodes.get((role, key))
        return episode if episode and episode.reward is not None else None

    def is_settled(self, role: Role, key: PairKey) -> bool:
        """Whether an arm's episode has a reward, or was skipped."""
        episode = self.episodes.get((role, key))
        return episode is not None and episode.is_settled

    def missing(self, role: Role) -> list[PairKey]:
        """List the pairs in which an arm has no score yet."""
        if role not in self.manifest.players:
            return []
        return [key for key in self.manifest.pairs if not self.is_settled(role, key) and not self.why_unusable(key)]

    def why_unusable(self, key: PairKey) -> str | None:
        """Say why a pair cannot be played at all, or return None if it can."""
        unusable = self.manifest.rules.unusable
        return unusable.get(key.node) if unusable else None

    def playable(self, role: Role) -> list[PairKey]:
        """List the missing pairs that an arm can play now. To score logprobs, it needs the candidate's reply."""
        missing = self.missing(role)
        if self.manifest.rules.logprobs and role == "baseline":
            return [key for key in missing if self.scored("candidate", key)]
        return missing

    def check(self, key: PairKey) -> PairCheck | None:
        """Return a pair's cross-check, unless it has none or an episode has been played again since."""
        check = self.checks.get(key)
        if check is None or not self.manifest.players:
            return check
        scored = filter(None, (self.scored(role, key) for role in self.manifest.players))
        attempts = {each.arm: each.attempt for each in scored}
        return check if attempts == {each.played_by: each.attempt for each in check.episodes} else None

    def awaits_cross_check(self, key: PairKey) -> bool:
        """Whether a pair has turns that the cross-check has to check, or has to try again."""
        players, check = self.manifest.players, self.check(key)
        has_turns = any(self.scored(role, key) for role in players) if players else not self.why_unusable(key)
        return bool(self.manifest.rules.cross_check and has_turns and (check is None or check.why_unchecked))

    def to_cross_check(self) -> list[PairKey]:
        return [key for key in self.manifest.pairs if self.awaits_cross_check(key)]

    def is_complete(self, key: PairKey) -> bool:
        """Whether a pair can be judged: each arm has a score or, if it plays no episodes, is checked on every turn."""
        is_scored = all(self.is_settled(role, key) for role in self.manifest.players) and not self.why_unusable(key)
        return is_scored and not (self.manifest.rules.rests_on_its_check and self.awaits_cross_check(key))

    def unreplayed(self, role: Role) -> list[Sample]:
        return [sample for sample in self.samples or () if (role, sample) not in self.replays]

    def has_work(self, role: Role) -> bool:
        """Whether an arm still has episodes to play or requests to replay."""
        undrawn = self.manifest.rules.replay_turns > 0 and self.samples is None
        return bool(undrawn or self.missing(role) or self.unreplayed(role))

    def transcript(self, role: Role, key: PairKey) -> Transcript:
        episode = self.episodes.get((role, key))
        return self.transcript_of(episode) if episode else Transcript()

    def wire(self, role: Role, key: PairKey) -> list[Exchange]:
        """Read an episode's model calls. The list is empty if its file is missing or damaged."""
        episode = self.episodes.get((role, key))
        return (self.wire_of(episode) if episode else None) or []

    def add(self, attempt: Attempt) -> None:
        """Add an episode that has just been played. Its turns are kept for a while, as its pair is about to end."""
        episode = attempt.episode
        episode.save_memory()
        if earlier := self.episodes.get((episode.arm, episode.key)):
            self.dropped[episode.arm].append(earlier)
        self.episodes[episode.arm, episode.key] = episode
        self._recent[episode.arm, episode.key] = Transcript(turns=attempt.transcript.turns)
        if len(self._recent) > _RECENT:
            del self._recent[next(iter(self._recent))]

    def turns(self, episode: Episode) -> tuple[Turn, ...] | None:
        """Return an episode's turns, or None if its transcript is missing or damaged."""
        transcript = self._recent.get((episode.arm, episode.key)) or self.transcript_of(episode)
        return None if transcript.damaged else transcript.turns

    def routing(self, role: Role) -> Routing | None:
        """A router's counts over all sittings."""
        return _total_routing(each for (its_role, _), each in self.router_counts.items() if its_role == role)

    def trials(self) -> dict[tuple[str, str], list[PairKey]]:
        """Each task's pairs, in the leg's order."""
        tasks: dict[tuple[str, str], list[PairKey]] = {}
        for key in self.manifest.pairs:
            tasks.setdefault(key.task_key, []).append(key)
        return tasks

    def rewards(self, keys: list[PairKey]) -> TaskRewards | None:
        """Collect one task's rewards from its scored pairs, or return None if it has no such pair.

        An unscored pair is left out on both arms. If only one arm plays, its rewards stand on both sides.
        """
        players = self.manifest.players or self.manifest.roles
        rows = [[self._reward(players[0], key), self._reward(players[-1], key)] for key in keys]
        whole = [row for row in rows if None not in row]
        if not whole:
            return None
        baseline, candidate = zip(*whole, strict=True)
        spare = {role: self.spare_trials.get((role, keys[0].task_key), ()) for role in ROLES}
        return TaskRewards([*baseline, *spare["baseline"]], [*candidate, *spare["candidate"]])

    def _reward(self, role: Role, key: PairKey) -> float | None:
        episode = self.episodes.get((role, key))
        return episode.reward if episode else None

    def answered_samples(self) -> Iterator[tuple[Replayed, Replayed]]:
        """The control's and the candidate's answer to each sample that has both."""
        for sample in self.samples or ():
            control, candidate = (self.replays.get((role, sample)) for role in ROLES)
            if control and candidate:
                yield control, candidate


def routing_since(before: Routing, now: Routing) -> Routing:
    """What a router has counted between two readings."""
    return _combined(now, before, -1)


def _total_routing(sittings: Iterable[Routing]) -> Routing | None:
    """Add up a router's counts over the sittings, or return None if there are no counts."""
    summed = None
    for routing in sittings:
        summed = _combined(summed or Routing(), routing, 1)
    return summed


def _combined(first: Routing, second: Routing, sign: int) -> Routing:
    def models(ours: Mapping[str, ModelCounts], theirs: Mapping[str, ModelCounts]) -> dict[str, ModelCounts]:
        none = ModelCounts()
        counts = {}
        for name in sorted({*ours, *theirs}):
            left, right = ours.get(name, none), theirs.get(name, none)
            counts[name] = ModelCounts(**{key: count + sign * getattr(right, key) for key, count in left})
        return {name: each for name, each in counts.items() if each != none}

    def combined(ours: Any, theirs: Any) -> Any:
        if isinstance(ours, dict):
            return models(ours, theirs)
        return None if ours is None or theirs is None else ours + sign * theirs

    return Routing(**{key: combined(value, getattr(second, key)) for key, value in first})
