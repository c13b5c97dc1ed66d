"""The cross-check of a run: starts both frontends on a CPU, and has each pair's turns checked on them."""

import asyncio
import contextlib
import functools
import importlib
from array import array
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pytest_abgate.errors import RunError
from pytest_abgate.host.event_loop import first_error, first_of, running_time
from pytest_abgate.json_text import Json
from pytest_abgate.judge.prompts import date_formats
from pytest_abgate.judge.recorded_turn import Decoder
from pytest_abgate.judge.settings import CalledFor
from pytest_abgate.models.files import vocabulary_of
from pytest_abgate.models.stand_in import stand_in
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.records import (
    EpisodeCheck,
    PairCheck,
    PairKey,
    Role,
    TurnDetail,
)
from pytest_abgate.run.progress import Progress
from pytest_abgate.run.standalone import reserved_pool
from pytest_abgate.run.turn_check import EpisodeChecker, Frontend, RequestChecker, filler_of, unchecked
from pytest_abgate.scripted import sampling
from pytest_abgate.scripted.card import ModelCard, render_prompt
from pytest_abgate.scripted.mailbox import Mailbox
from pytest_abgate.scripted.model_facts import chat_template_in, end_ids, read_config, sampling_defaults, special_tokens
from pytest_abgate.scripted.small_engine import SmallEngine
from pytest_abgate.store.recording import Recording
from pytest_abgate.store.writer import RunWriter
from pytest_abgate.verdict.run_records import RunRecords


class _Started(NamedTuple):
    """The frontends that are up, and for each of them a wait that raises an error when it dies."""

    frontends: Mapping[Role, Frontend]
    decoder: Decoder
    watches: Sequence[Coroutine[Any, Any, None]]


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
        self._last: tuple[EpisodeCheck, ...] = ()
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
        if plan.suite.sends_requests and not plan.players:
            generated = {role: stand_in(plan.leg.arm(role)).folder for role in roles}
            engine = SmallEngine(str(generated["candidate"]))
            async with self._frontends(generated, filler_of(engine)) as (frontends, decoder, watches):
                await first_of(*watches, self._check_all(RequestChecker(plan, frontends, decoder, self._rules, engine)))
        elif tokens := next(self._recording.all_tokens(), None):
            filler = tokens.output if self._records.manifest.rules.requests else None
            async with self._frontends(self._kept_folders(roles), tokens.output) as (frontends, decoder, watches):
                checker = EpisodeChecker(self._recording, frontends, decoder, self._rules, plan.faults, filler)
                await first_of(*watches, self._check_all(checker))
        else:
            await self._leave_unchecked("no turn's token ids were recorded")

    @contextlib.asynccontextmanager
    async def _frontends(self, folders: Mapping[Role, Path], answer_to_probes: "array[int]") -> AsyncIterator[_Started]:
        """Start the frontends on these model folders, and stop them on the way out."""
        plan, roles = self._plan, tuple(folders)
        require_one_tokenizer(folders.values())
        logs = self._writer.logs / "cross-check"
        logs.mkdir(exist_ok=True)
        async with reserved_pool(plan, roles, logs, self._progress.notes.put) as (pool, client):
            try:
                templates = [arm.template_text or "" for arm in plan.leg.arms.values()]
                decoder = await asyncio.to_thread(decoder_for, folders[roles[0]], templates)
                for role in roles:
                    pool.prepare_playback(role, folders[role], answer_to_probes)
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
            yield _Started(frontends, decoder, list(map(pool.watch, roles)))

    async def _leave_unchecked(self, reason: str) -> None:
        for key in list(self._left):
            episodes = self._recording.episodes(key, self._rules.as_recorded)
            await self._save(
                PairCheck(**key._asdict(), episodes=tuple(unchecked(each, reason) for each in episodes)), []
            )

    def _kept_folders(self, roles: Sequence[Role]) -> Mapping[Role, Path]:
        folders = {role: folder for role in roles if (folder := self._recording.model_folder(role))}
        if len(folders) < len(roles):
            raise RunError("the recording lacks the model's files")
        return folders

    async def _check_all(self, checker: EpisodeChecker | RequestChecker) -> None:
        """Check a few pairs at a time, so that memory does not grow with the size of the recording."""
        self._note_progress()
        queue = iter(list(self._left))
        async with asyncio.TaskGroup() as group:
            # A turn goes to one frontend after the other, and `concurrency` is meant for each of them.
            for _ in range(self._plan.leg.concurrency * len(self._plan.tokens.frontends)):
                group.create_task(self._check_from(queue, checker))

    async def _check_from(self, queue: Iterator[PairKey], checker: EpisodeChecker | RequestChecker) -> None:
        for key in queue:
            started = running_time()
            results = await checker.check_pair(key)
            episodes = tuple(episode for episode, _ in results)
            # Most pairs of a large run have the same result, so one copy of that serves them all.
            self._last = episodes = self._last if episodes == self._last else episodes
            check = PairCheck(**key._asdict(), episodes=episodes, seconds=round(running_time() - started, 3))
            check.save_memory()
            await self._save(check, [detail for _, details in results for detail in details])
            self._note_progress()

    async def _save(self, check: PairCheck, details: Sequence[TurnDetail]) -> None:
        if details:
            await asyncio.to_thread(self._writer.add_check, check, details)
        else:
            self._writer.add_check(check, ())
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


def require_one_tokenizer(folders: Iterable[Path]) -> None:
    """Refuse a cross-check between the models in these folders if their tokenizers differ."""
    if len({each.read_bytes() for folder in folders for each in folder.glob("tokenizer.json")}) > 1:
        raise RunError(
            "the arms have different tokenizers, so neither can read the other's ids. "
            "Give both the same one, or set cross_check = false"
        )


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
