"""A run's folder as a recording: the requests to its arms, with the ids that the engines got and wrote."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.errors import InputError
from pytest_abgate.records import Episode, Exchange, PairKey, Role, TurnTokens, slug
from pytest_abgate.store.folder import RunFolder


class RecordedTurn(NamedTuple):
    """One request to an arm. Its `number` counts from 1, as a transcript's turns do."""

    number: int
    exchange: Exchange
    tokens: TurnTokens | None


class Recording:
    """Reads the recorded turns of a run's scored episodes, one episode at a time."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.manifest = folder.manifest()
        self._episodes = {
            (role, key): episode
            for (role, key), episode in folder.episodes().items()
            if role in self.manifest.rules.recorded and episode.reward is not None
        }

    @classmethod
    def open(cls, path: Path) -> "Recording":
        """Open a run that has tokens, or raise `InputError`. A run that checked a recording stands for that one."""
        folder = RunFolder(path.resolve())
        rules = folder.manifest().rules.cross_check
        recording = cls(RunFolder(Path(rules.recording)) if rules and rules.recording else folder)
        if not any(episode.agent.calls > (episode.unrecorded or 0) for episode in recording._episodes.values()):
            raise InputError(
                f"{path} holds no tokens. A run records them on vllm, sglang, smg and scripted arms, unless "
                "record_tokens is false or its suite is conformance or throughput. Name such a run."
            )
        return recording

    def episodes(self, key: PairKey, as_recorded: Collection[Role] = ()) -> list[Episode]:
        """The scored episodes of a pair. An arm that is taken `as_recorded` has replies only to its own episodes."""
        recorded = self.manifest.rules.recorded
        roles = [role for role in recorded if role in as_recorded] or recorded
        return [self._episodes[role, key] for role in roles if (role, key) in self._episodes]

    def missing_episodes(self, as_recorded: Collection[Role]) -> int:
        """Count the planned episodes that are not there. It is 0 if `max_unscored` allows for them."""
        rules, pairs = self.manifest.rules, self.manifest.pairs
        roles = [role for role in rules.recorded if role in as_recorded] or rules.recorded
        missing = [(role, key) for key in pairs for role in roles if (role, key) not in self._episodes]
        ended = self.folder.episodes()
        was_cut_short = any((role, key) not in ended and key.node not in rules.unusable for role, key in missing)
        is_allowed = len({key for _, key in missing}) <= rules.max_unscored * len(pairs) + 1e-9
        return 0 if is_allowed and not was_cut_short else len(missing)

    def turns(self, episode: Episode) -> list[RecordedTurn] | None:
        """Read an episode's requests to its arm, or return None if its files are missing or damaged."""
        wire, tokens = self.folder.wire(episode), self.folder.tokens(episode)
        asked = [each for each in wire or () if each.party == "agent"]
        if wire is None or len(tokens or ()) != len(asked):
            return None
        return [RecordedTurn(number, *each) for number, each in enumerate(zip(asked, tokens or (), strict=True), 1)]

    def all_tokens(self) -> Iterator[TurnTokens]:
        for episode in self._episodes.values():
            yield from filter(None, self.folder.tokens(episode) or ())

    def model_folder(self, role: Role) -> Path | None:
        """The kept files of an arm's model. An arm that played no episodes is given those of the other."""
        arms = [self.manifest.arm(each) for each in (role, *self.manifest.roles) if each in self.manifest.roles]
        name = next((arm.model_files for arm in arms if arm.model_files), None)
        folder = self.folder.models / slug(name) if name else None
        return folder if folder and folder.is_dir() else None
