"""The cross-check: puts each recorded turn through both frontends, on a CPU, and hands their readings to the judge."""

import asyncio
import dataclasses
import functools
import hashlib
import importlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_abgate.errors import RunError
from pytest_abgate.host.event_loop import first_error, first_of, running_time
from pytest_abgate.json_text import Json
from pytest_abgate.judge.catalogue import FaultCatalogue
from pytest_abgate.judge.comparison import Finding
from pytest_abgate.judge.contract import is_overflow
from pytest_abgate.judge.prompts import date_formats
from pytest_abgate.judge.recorded_turn import Decoder, Reading, Readings, TurnCheck
from pytest_abgate.judge.replies import are_alike
from pytest_abgate.judge.settings import CalledFor, with_effect
from pytest_abgate.models.files import vocabulary_of
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.records import (
    ROLES,
    CrossCheckRules,
    Difference,
    Episode,
    EpisodeCheck,
    Exchange,
    PairCheck,
    PairKey,
    Role,
    TurnDetail,
)
from pytest_abgate.run.blame import unavailability
from pytest_abgate.run.episodes import require_alive
from pytest_abgate.run.progress import Progress
from pytest_abgate.run.standalone import reserved_pool
from pytest_abgate.scripted import sampling
from pytest_abgate.scripted.card import ModelCard, render_prompt
from pytest_abgate.scripted.mailbox import CANNOT_READ, Mailbox
from pytest_abgate.scripted.model_facts import chat_template_in, end_ids, read_config, sampling_defaults, special_tokens
from pytest_abgate.stacks.scripting import TicketRequest
from pytest_abgate.store.recording import RecordedTurn, Recording
from pytest_abgate.store.writer import RunWriter
from pytest_abgate.tap.client import Client
from pytest_abgate.tap.health import Health
from pytest_abgate.verdict.run_records import RunRecords
from pytest_abgate.wire import WIRES


class UncheckedError(Exception):
    """A turn cannot be checked, for a reason that says nothing of the frontends. The message is that reason."""


@dataclass(frozen=True)
class Frontend:
    """An arm that is up over an engine which plays recorded outputs back."""

    plan: LegPlan
    role: Role
    health: Health
    mailbox: Mailbox
    client: Client

    async def read(self, turn: TurnCheck, *, streamed: bool) -> Reading:
        """Send the turn's request, and have the engine write the turn's output. An error counts if the arm is alive."""
        wire, body = WIRES[turn.exchange.wire], turn.exchange.request
        if streamed != turn.request.streamed:
            body = wire.streamed(body) if streamed else wire.whole(body)
        if turn.request.model != self.health.endpoint.model:
            body = wire.for_model(body, self.health.endpoint.model)
        request, asked = TicketRequest(self.mailbox, body.encode()), asyncio.get_running_loop().time()
        self.mailbox.order(request.ticket, turn.recorded.output, was_cut=turn.was_cut)
        answer = await self.health.ask(request.body, self.plan.leg.request_timeout or None, wire, request.headers)
        _, tokens = request.take(answer.body)
        response = answer.body.decode(errors="replace")
        exchange = Exchange(party="agent", wire=wire.name, request=body, status=200, response=response)
        if answer.ok and (reading := Reading(exchange, streamed, tokens)).reply:
            if tokens is None:
                raise UncheckedError(f"the {self.role} did not pass the request's id on to its engine")
            return reading
        exchange = self.client.record("agent", wire, request.body, answer)
        await require_alive(self.health, self.plan, self.role)
        if self.health.was_down_since(asked):
            raise UncheckedError(f"the {self.role} was down")
        is_unavailable = not exchange.status or unavailability(exchange.status, exchange.response)
        if is_unavailable or answer.status == CANNOT_READ or is_overflow(exchange):
            raise UncheckedError(f"the {self.role} gave {answer.error}")
        return Reading(exchange, streamed, tokens)


def _unchecked(episode: Episode, reason: str) -> EpisodeCheck:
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
            return _unchecked(episode, "the recording's files are missing or damaged"), []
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


class CrossCheck:
    """Checks the pairs of a run that have not been checked in full."""

    def __init__(
        self,
        plan: LegPlan,
        writer: RunWriter,
        records: RunRecords,
        progress: Progress,
        checked: Callable[[PairKey], None],
    ) -> None:
        assert records.manifest.rules.cross_check is not None
        self._rules = records.manifest.rules.cross_check
        self._plan = plan.as_frontends()
        self._writer, self._records, self._progress, self._checked = writer, records, progress, checked
        self._recording = plan.suite.recording(plan.leg) or Recording(writer)
        self._left = dict.fromkeys(records.to_cross_check())
        self._total = len(self._left)
        self._deadline = asyncio.timeout(None)

    async def run(self) -> None:
        """Do the check, or raise the error that stopped it. A resume goes on with the pairs that are left."""
        self._progress.phase = "starting the cross-check"
        try:
            async with self._deadline:
                self._postpone_deadline()
                await self._start_and_check()
        except Exception as group:
            if not isinstance(first_error(group), TimeoutError):
                raise
            limit = self._plan.leg.cross_check_timeout
            raise RunError(
                f"the cross-check made no progress for {limit:g} s. Raise cross_check_timeout, and resume"
            ) from None

    async def _start_and_check(self) -> None:
        plan, roles = self._plan, self._plan.tokens.frontends
        tokens = next(self._recording.all_tokens(), None)
        if tokens is None:
            await self._leave_unchecked("no turn's token ids were recorded")
            return
        kept = self._model_folders(roles)
        logs = self._writer.logs / "cross-check"
        logs.mkdir(exist_ok=True)
        async with reserved_pool(plan, roles, logs, self._progress.notes.put) as (pool, client):
            try:
                templates = [arm.template_text or "" for arm in plan.leg.arms.values()]
                decoder = await asyncio.to_thread(decoder_for, kept[roles[0]], templates)
                for role in roles:
                    pool.prepare_playback(role, kept[role], tokens.output)
            except (ValueError, LookupError, TypeError) as error:
                raise RunError(f"the recording's model files cannot be used: {error}") from None
            async with asyncio.TaskGroup() as group:
                starting = {role: group.create_task(pool.start(role)) for role in roles}
                # The official client takes a second to import, which the frontends' start hides.
                group.create_task(asyncio.to_thread(importlib.import_module, "pytest_abgate.wire.chat_client"))
            frontends = {
                role: Frontend(plan, role, task.result().health, Mailbox(pool.mailboxes[role]), client)
                for role, task in starting.items()
            }
            checker = EpisodeChecker(self._recording, frontends, decoder, self._rules, plan.faults)
            await first_of(*map(pool.watch, roles), self._check_all(checker))

    async def _leave_unchecked(self, reason: str) -> None:
        for key in list(self._left):
            episodes = self._recording.episodes(key, self._rules.as_recorded)
            await self._save(PairCheck(**key._asdict(), episodes=tuple(_unchecked(e, reason) for e in episodes)), [])

    def _model_folders(self, roles: Sequence[Role]) -> Mapping[Role, Path]:
        folders = {role: folder for role in roles if (folder := self._recording.model_folder(role))}
        if len(folders) < len(roles):
            raise RunError("the recording lacks the model's files")
        tokenizers = {each.read_bytes() for folder in set(folders.values()) for each in folder.glob("tokenizer.json")}
        if len(tokenizers) > 1:
            raise RunError("the arms have different tokenizers, so neither can read the other's ids")
        return folders

    async def _check_all(self, checker: EpisodeChecker) -> None:
        """Check a few pairs at a time, so that memory does not grow with the size of the recording."""
        self._note_progress()
        queue = iter(list(self._left))
        async with asyncio.TaskGroup() as group:
            for _ in range(self._plan.leg.concurrency):
                group.create_task(self._check_from(queue, checker))

    async def _check_from(self, queue: Iterator[PairKey], checker: EpisodeChecker) -> None:
        for key in queue:
            started = running_time()
            results = [await checker.check(each) for each in self._recording.episodes(key, self._rules.as_recorded)]
            episodes = tuple(episode for episode, _ in results)
            check = PairCheck(**key._asdict(), episodes=episodes, seconds=round(running_time() - started, 3))
            await self._save(check, [detail for _, details in results for detail in details])
            self._note_progress()

    async def _save(self, check: PairCheck, details: Sequence[TurnDetail]) -> None:
        await asyncio.to_thread(self._writer.add_check, check, details)
        self._records.checks[check.key] = check
        del self._left[check.key]
        self._checked(check.key)

    def _postpone_deadline(self) -> None:
        """Allow another `cross_check_timeout`. A large recording may take any time, as long as pairs keep finishing."""
        if (limit := self._plan.leg.cross_check_timeout) and not self._deadline.expired():
            self._deadline.reschedule(running_time() + limit)

    def _note_progress(self) -> None:
        self._postpone_deadline()
        self._progress.phase = f"cross-check: {self._total - len(self._left)}/{self._total} pairs"


def decoder_for(kept: Path, own_templates: Sequence[str] = ()) -> Decoder:
    """Load the recorded model's vocabulary, end tokens and defaults. Raises `ValueError` if they are damaged."""
    vocabulary, config = vocabulary_of(kept), read_config(kept, "tokenizer_config.json")
    end = config.get("eos_token") or ""
    named_end = vocabulary.encode(end["content"] if isinstance(end, dict) else end)
    templates = [str(config.get("chat_template")), *own_templates]
    templates += [path.read_text(encoding="utf-8") for path in kept.glob("*.jinja")]
    defaults = sampling_defaults(kept)
    chat_template = next(filter(None, own_templates), None) or chat_template_in(kept)
    card = ModelCard(
        "", "real", [], "", template=chat_template, template_variables=special_tokens(kept), template_is_ours=False
    )
    return Decoder(
        vocabulary.decode,
        {*end_ids(kept), *named_end},
        date_formats(templates),
        called_for=lambda request: CalledFor(*sampling.called_for(request, defaults)),
        render=functools.partial(_rendered, card),
    )


def _rendered(card: ModelCard, request: Json) -> str | None:
    """Render a request, or return None if the template cannot. It serves only as a hint to a report's reader."""
    try:
        return render_prompt(card, request)
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
