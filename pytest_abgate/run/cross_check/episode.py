"""Cross-checks the turns of one recorded episode."""

import asyncio
import dataclasses
import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_abgate.judge.catalogue import FaultCatalogue
from pytest_abgate.judge.comparison import Finding
from pytest_abgate.judge.recorded_turn import Decoder, Reading, Readings, TurnCheck
from pytest_abgate.judge.replies import are_alike
from pytest_abgate.judge.settings import with_effect
from pytest_abgate.records import ROLES, CrossCheckRules, Difference, Episode, EpisodeCheck, Role, TurnDetail
from pytest_abgate.run.cross_check.frontend import Frontend, UncheckedError
from pytest_abgate.store.recording import RecordedTurn, Recording


def unchecked(episode: Episode, reason: str) -> EpisodeCheck:
    """The record of an episode none of whose turns could be checked."""
    turns = episode.agent.calls
    return EpisodeCheck(played_by=episode.arm, attempt=episode.attempt, turns=turns, unchecked={reason: turns})


@dataclass(frozen=True)
class EpisodeChecker:
    """Gives each turn of an episode to the frontends, and adds up how they differ."""

    recording: Recording
    frontends: Mapping[Role, Frontend]
    decoder: Decoder
    rules: CrossCheckRules
    catalogue: FaultCatalogue

    async def check(self, episode: Episode) -> tuple[EpisodeCheck, list[TurnDetail]]:
        """Return the episode's result, and the detail of each turn whose replies differ."""
        recorded = await asyncio.to_thread(self.recording.turns, episode)
        if recorded is None and episode.agent.calls:
            return unchecked(episode, "the recording's files are missing or damaged"), []
        tally = _Tally(episode)
        for each in recorded or ():
            if each.exchange.error and not self._failure_counts(episode):
                continue
            try:
                turn = self._turn_of(each)
                whole, streamed = await self._readings(turn, episode.arm)
            except UncheckedError as reason:
                tally.unchecked[str(reason)] += 1
            else:
                tally.add(each.number, turn, turn.findings(whole, streamed), whole, streamed)
        return tally.result(recorded or ()), tally.details

    def _failure_counts(self, episode: Episode) -> bool:
        """A failed request holds no output to check. Only if tonight's candidate failed it does that leave a doubt."""
        return episode.arm == "candidate" and self.rules.recording is None

    def _turn_of(self, recorded: RecordedTurn) -> TurnCheck:
        if recorded.exchange.error:
            raise UncheckedError("the candidate failed the request during the run")
        if recorded.tokens is None:
            raise UncheckedError("the turn's token ids were not recorded")
        return TurnCheck(recorded.exchange, recorded.tokens, self.decoder, self.rules, self.catalogue)

    async def _readings(self, turn: TurnCheck, played_by: Role) -> tuple[Readings, Readings]:
        """Get the whole and the streamed readings of a turn."""
        as_asked = await self._read(turn, streamed=turn.request.streamed)
        if self.rules.recording is None and played_by in as_asked:
            as_asked[played_by] = self._as_it_was(turn.as_recorded, as_asked[played_by], played_by)
        as_asked = dict.fromkeys(ROLES, turn.as_recorded) | as_asked
        if not any(each.reply for each in as_asked.values()):
            raise UncheckedError(f"both frontends failed; the candidate gave {as_asked['candidate'].shown}")
        if turn.request.streamed:
            return await self._read(turn, streamed=False), as_asked
        return as_asked, await self._read(turn, streamed=True) if self.rules.streams else {}

    async def _read(self, turn: TurnCheck, *, streamed: bool) -> dict[Role, Reading]:
        return {role: await frontend.read(turn, streamed=streamed) for role, frontend in self.frontends.items()}

    def _as_it_was(self, recorded: Reading, again: Reading, role: Role) -> Reading:
        """Hold a frontend's reading of its own turn against what the same build did earlier in this run.

        Another prompt or other settings mean that our CPU does not stand for the night. Another reply may be a fault
        that only load brings out, so the night's own reply is the one that is judged.
        """
        assert recorded.tokens is not None
        if again.tokens is None or not self.decoder.same_prompt(recorded.tokens, again.tokens):
            raise UncheckedError(f"on the CPU, the {role} did not make the prompt that it made during the run")
        night, now, end_ids = recorded.tokens.settings, again.tokens.settings, self.decoder.end_ids
        if night is not None and now is not None and with_effect(night, end_ids) != with_effect(now, end_ids):
            raise UncheckedError(f"on the CPU, the {role} did not give its engine the settings that it gave in the run")
        if recorded.reply and again.reply and are_alike(recorded.reply, again.reply):
            return again
        return dataclasses.replace(recorded, tokens=again.tokens)


class _Tally:
    """The counts and the differences of the turns that have been checked so far."""

    def __init__(self, episode: Episode) -> None:
        self.unchecked: Counter[str] = Counter()
        self.details: list[TurnDetail] = []
        self._episode = episode
        self._counts: Counter[str] = Counter()
        self._differences: dict[tuple[object, ...], Difference] = {}

    def add(self, number: int, turn: TurnCheck, found: Sequence[Finding], whole: Readings, streamed: Readings) -> None:
        differing = {_counted_as(each) for each in found if not each.is_shared}
        self._counts.update({"checked", *differing})
        self._counts["same"] += not differing
        as_asked = streamed if turn.request.streamed else whole
        self._counts["with settings"] += any(
            each.tokens and each.tokens.settings is not None for each in as_asked.values()
        )
        for finding in found:
            first = finding.as_difference(number)
            key = (first.arm, first.fault, first.kind, first.shared, first.trigger)
            earlier = self._differences.get(key, first)
            self._differences[key] = earlier.model_copy(update={"turns": tuple(sorted({*earlier.turns, number}))})
        if any(each.fault.part in ("reply", "status") for each in found):
            self.details.append(
                TurnDetail(
                    played_by=self._episode.arm,
                    turn=number,
                    written=turn.decoder.decode(turn.recorded.output),
                    whole={role: each.shown for role, each in whole.items()},
                    streamed={role: each.shown for role, each in streamed.items() if _differs(each, whole.get(role))},
                )
            )

    def result(self, recorded: Sequence[RecordedTurn]) -> EpisodeCheck:
        outputs = [each.tokens.output.tobytes() for each in recorded if each.tokens]
        return EpisodeCheck(
            played_by=self._episode.arm,
            attempt=self._episode.attempt,
            turns=self._counts["checked"] + self.unchecked.total(),
            same=self._counts["same"],
            prompt_differs=self._counts["prompt"],
            reply_differs=self._counts["reply"],
            settings_differ=self._counts["settings"],
            settings_compared=self._counts["with settings"],
            unchecked=dict(self.unchecked),
            conversation=hashlib.sha256(b"".join(outputs)).hexdigest()[:16] if outputs else None,
            differences=tuple(self._differences.values()),
        )


def _differs(streamed: Reading, whole: Reading | None) -> bool:
    """Whether a streamed reading says anything that the same arm's whole reading does not."""
    if whole and streamed.reply and whole.reply:
        return not are_alike(streamed.reply, whole.reply)
    return whole is None or streamed.shown != whole.shown


def _counted_as(finding: Finding) -> str:
    return finding.fault.part if finding.fault.part in ("prompt", "settings") else "reply"
