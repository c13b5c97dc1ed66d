"""The cross-check as a phase of a run: start the frontends, check each pair, and save what was found."""

import asyncio
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from pytest_abgate.errors import RunError
from pytest_abgate.host.clock import running_time
from pytest_abgate.records import PairCheck, PairKey, Role, TurnDetail
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.results.records import RunRecords
from pytest_abgate.run.concurrency import first_error, first_of
from pytest_abgate.run.cross_check.decoder import decoder_for
from pytest_abgate.run.cross_check.episode import EpisodeChecker, unchecked
from pytest_abgate.run.cross_check.frontend import Frontend
from pytest_abgate.run.progress import Progress
from pytest_abgate.run.standalone_arms import reserved_pool
from pytest_abgate.scripted.mailbox import Mailbox
from pytest_abgate.store.recording import Recording
from pytest_abgate.store.writer import RunWriter


class CrossCheck:
    """Checks the pairs of a run that have not been checked in full."""

    def __init__(
        self,
        resolved: ResolvedLeg,
        writer: RunWriter,
        records: RunRecords,
        progress: Progress,
        checked: Callable[[PairKey], None],
    ) -> None:
        assert records.manifest.rules.cross_check is not None
        self._rules = records.manifest.rules.cross_check
        self._resolved = resolved.as_frontends()
        self._writer, self._records, self._progress, self._checked = writer, records, progress, checked
        self._recording = resolved.suite.recording(resolved.leg) or Recording(writer)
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
            limit = self._resolved.leg.cross_check_timeout
            raise RunError(
                f"the cross-check made no progress for {limit:g} s. Raise cross_check_timeout, and resume"
            ) from None

    async def _start_and_check(self) -> None:
        resolved, roles = self._resolved, self._resolved.tokens.frontends
        tokens = next(self._recording.all_tokens(), None)
        if tokens is None:
            await self._leave_unchecked("no turn's token ids were recorded")
            return
        kept = self._model_folders(roles)
        logs = self._writer.logs / "cross-check"
        logs.mkdir(exist_ok=True)
        async with reserved_pool(resolved, roles, logs, self._progress.notes.put) as (pool, client):
            try:
                templates = [arm.template_text or "" for arm in resolved.leg.arms.values()]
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
                role: Frontend(resolved, role, task.result().health, Mailbox(pool.mailboxes[role]), client)
                for role, task in starting.items()
            }
            checker = EpisodeChecker(self._recording, frontends, decoder, self._rules, resolved.faults)
            await first_of(*map(pool.watch, roles), self._check_all(checker))

    async def _leave_unchecked(self, reason: str) -> None:
        for key in list(self._left):
            episodes = self._recording.episodes(key, self._rules.as_recorded)
            await self._save(PairCheck(**key._asdict(), episodes=tuple(unchecked(e, reason) for e in episodes)), [])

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
        self._show_progress()
        queue = iter(list(self._left))
        async with asyncio.TaskGroup() as group:
            for _ in range(self._resolved.leg.concurrency):
                group.create_task(self._check_from(queue, checker))

    async def _check_from(self, queue: Iterator[PairKey], checker: EpisodeChecker) -> None:
        for key in queue:
            started = running_time()
            results = [await checker.check(each) for each in self._recording.episodes(key, self._rules.as_recorded)]
            episodes = tuple(episode for episode, _ in results)
            check = PairCheck(**key._asdict(), episodes=episodes, seconds=round(running_time() - started, 3))
            await self._save(check, [detail for _, details in results for detail in details])
            self._show_progress()

    async def _save(self, check: PairCheck, details: Sequence[TurnDetail]) -> None:
        await asyncio.to_thread(self._writer.add_check, check, details)
        self._records.checks[check.key] = check
        del self._left[check.key]
        self._checked(check.key)

    def _postpone_deadline(self) -> None:
        """Allow another `cross_check_timeout`. A large recording may take any time, as long as pairs keep finishing."""
        if (limit := self._resolved.leg.cross_check_timeout) and not self._deadline.expired():
            self._deadline.reschedule(running_time() + limit)

    def _show_progress(self) -> None:
        self._postpone_deadline()
        self._progress.phase = f"cross-check: {self._total - len(self._left)}/{self._total} pairs"
