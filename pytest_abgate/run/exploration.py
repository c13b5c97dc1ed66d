"""Plays generated cases until the time is up, and shrinks each new defect of the candidate."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.arms.kind import own_program
from pytest_abgate.errors import RunError
from pytest_abgate.host.clock import running_time
from pytest_abgate.judge.triggers import STREAMED
from pytest_abgate.resolve.cross_check import known_entries
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.run.case_runner import CaseRunner, Defect
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.suites.conformance.preparation import UnplayableError
from pytest_abgate.verdict.known import Symptom, describes

_LONGEST_LINE = 1 << 20


class Discovery(NamedTuple):
    """A new defect, the smallest case that was found for it, and what was seen there."""

    defect: Defect
    case: Case
    detail: str


@dataclass
class Exploration:
    """One search for defects, and its tally so far."""

    resolved: ResolvedLeg
    seed: int
    seconds: float
    folder: Path
    """Where the list of the cases that were played is kept."""
    discovered: Callable[[Discovery], None]
    played: int = 0
    skipped: int = 0
    defects: list[Defect] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Our cases have no names yet, so an entry that gives a kind accepts it on any case.
        entries = (each for each in known_entries(self.resolved) if each.kind or not each.patterns)
        self._known = [each.model_copy(update={"patterns": ()}) for each in entries]

    async def run(self, runner: CaseRunner) -> None:
        """Explore for the given time, and for at least one case. A defect that is found in time is shrunk in full."""
        await runner.require_a_plain_call()
        deadline = running_time() + self.seconds
        async with contextlib.aclosing(self._cases()) as cases:
            async for case in cases:
                try:
                    await self._try(runner, case)
                except UnplayableError:
                    self.skipped += 1
                if running_time() >= deadline:
                    return

    async def _try(self, runner: CaseRunner, case: Case) -> None:
        found = await runner.defects(case)
        self.played += 1
        for defect in found:
            # A defect that does not show a second time could not be shrunk, and its case would prove nothing.
            if self._is_new(defect) and await runner.shows(defect, case):
                self.defects.append(defect)
                smallest = await runner.shrink(case, defect)
                detail = (await runner.defects(smallest)).get(defect, found[defect])
                self.discovered(Discovery(defect, smallest, detail))

    def _is_new(self, defect: Defect) -> bool:
        seen = Symptom(defect.fault, defect.kind, (*defect.trigger, STREAMED))
        is_known = defect.fault in self.resolved.leg.known_faults or any(describes(each, seen) for each in self._known)
        is_found = any(each[:3] == defect[:3] for each in self.defects)
        return defect.arm == "candidate" and not is_found and not is_known

    async def _cases(self) -> AsyncGenerator[Case]:
        generator = await asyncio.create_subprocess_exec(
            *own_program("suites.conformance.generator", str(self.seed)),
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"HYPOTHESIS_STORAGE_DIRECTORY": str(self.folder / "hypothesis")},
            limit=_LONGEST_LINE,
            start_new_session=True,
        )
        assert generator.stdout is not None
        try:
            with (self.folder / "cases.jsonl").open("wb") as log:
                async for line in generator.stdout:
                    log.write(line)
                    yield Case.model_validate_json(line)
            raise RunError("the generator of cases has ended. Its error is above")
        finally:
            with contextlib.suppress(ProcessLookupError):
                generator.kill()
            await generator.communicate()
