"""Plays single conformance cases outside any run, and shrinks those that fail, for `abgate explore` and `case`."""

import asyncio
import contextlib
import dataclasses
import functools
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.errors import RunError
from pytest_abgate.host.event_loop import first_of, running_time
from pytest_abgate.host.programs import own_program
from pytest_abgate.judge.comparison import basis_of_a_case, is_on_purpose, judge
from pytest_abgate.judge.triggers import STREAMED
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.manifest import known_entries
from pytest_abgate.plan.tokens import prompts_may_differ
from pytest_abgate.records import Fault, Role, Turn
from pytest_abgate.run import held_arms
from pytest_abgate.run.episodes import require_alive
from pytest_abgate.run.standalone import reserved_pool
from pytest_abgate.suites.conformance.builtin_cases import with_a_call
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.suites.conformance.examiner import examine
from pytest_abgate.suites.conformance.preparation import UnplayableError, prepare
from pytest_abgate.suites.conformance.shrinking import shrink
from pytest_abgate.suites.conformance.suite import model_of
from pytest_abgate.tap.health import Health
from pytest_abgate.verdict.known import Symptom, describes
from pytest_abgate.wire.protocol import Wire

_LONGEST_LINE = 1 << 20


class ShownDefect(NamedTuple):
    """What has to stay the same while a case shrinks."""

    arm: Role
    fault: str
    kind: str | None
    trigger: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.fault}: {self.kind}"


class CaseRunner:
    """Finds the defects that a leg's running arms show on a case."""

    def __init__(self, plan: LegPlan, arms: Mapping[Role, Health]) -> None:
        self._plan = plan
        self._arms = arms
        self._models = {role: model_of(plan.leg, role) for role in arms}

    async def defects(self, case: Case) -> dict[ShownDefect, str]:
        """Play a case whole and streamed. Return each defect with what was seen, or raise `UnplayableError`."""
        found: dict[ShownDefect, str] = {}
        for chunk in (None, *case.chunks):
            turns = await asyncio.gather(*(self._play(role, case, chunk) for role in self._arms))
            for role, fault in self._own_faults(case, dict(zip(self._arms, turns, strict=True))):
                defect = ShownDefect(
                    role, fault.name, fault.kind, tuple(each for each in fault.trigger if each != STREAMED)
                )
                found.setdefault(defect, self._plan.secrets.redact(fault.detail))
        return found

    async def require_a_plain_call(self) -> None:
        """Raise `RunError` if every arm fails the plainest call, since any other failure would then mean nothing."""
        case = with_a_call("one-call")
        turns = [await self._play(role, case, None) for role in self._arms]
        if all(turn.faults for turn in turns):
            raise RunError(
                f"nothing was measured: every arm fails the plainest call ({turns[-1].faults[0].detail}). "
                "Check the parsers and script.family"
            )

    async def shows(self, defect: ShownDefect, case: Case) -> bool:
        try:
            return defect in await self.defects(case)
        except UnplayableError:
            return False

    async def shrink(self, case: Case, defect: ShownDefect) -> Case:
        return await shrink(case, functools.partial(self.shows, defect))

    def _own_faults(self, case: Case, turns: Mapping[Role, Turn]) -> list[tuple[Role, Fault]]:
        """The faults that only one arm has, and the candidate's changes. In a strict leg, it has no excuse."""
        leg = self._plan.leg
        basis = basis_of_a_case(
            leg.baseline.kind if leg.baseline else None,
            leg.candidate.kind,
            is_open=case.is_open,
            on_purpose=prompts_may_differ(leg),
        )
        return [
            (each.arm or "candidate", each.fault)
            for each in judge(turns.get("baseline"), turns["candidate"], basis)
            if (leg.is_strict or not each.is_shared)
            and not is_on_purpose(each.as_difference(1), basis.differ_on_purpose)
        ]

    async def _play(self, role: Role, case: Case, chunk: int | None) -> Turn:
        prepared = prepare(case, self._models[role], self._plan.leg.arm(role).model)
        prepared = dataclasses.replace(prepared, added_faults=self._plan.faults.added)
        return (await examine(prepared, functools.partial(self._post, role), case.name, chunk)).turn

    async def _post(self, role: Role, wire: Wire, body: str) -> tuple[int, str]:
        """Send a request. An error counts as the arm's answer only if the arm is alive."""
        arm = self._arms[role]
        answer = await arm.ask(body.encode(), self._plan.leg.request_timeout or None, wire)
        if answer.status is None or answer.status >= 500:
            await require_alive(arm, self._plan, role)
        if answer.status is None:
            raise RunError(f"{self._plan.leg.title(role)} gave no answer to a case: {answer.error}", arm=role)
        return answer.status, answer.body.decode(errors="replace")


async def with_arms(
    plan: LegPlan, logs: Path, note: Callable[[str], None], work: Callable[[CaseRunner], Awaitable[None]]
) -> None:
    """Start a conformance leg's arms, or attach to them, and do some work with them. Raises `RunError` if one dies."""
    attached = await held_arms.attach(plan, note)
    async with reserved_pool(plan, plan.roles, logs, note, attached) as (pool, _):
        async with asyncio.TaskGroup() as group:
            starting = {role: group.create_task(pool.start(role)) for role in plan.roles}
        runner = CaseRunner(plan, {role: task.result().health for role, task in starting.items()})

        async def do_the_work() -> None:
            await work(runner)

        await first_of(do_the_work(), *map(pool.watch, plan.roles))


class Discovery(NamedTuple):
    """A new defect, the smallest case that was found for it, and what was seen there."""

    defect: ShownDefect
    case: Case
    detail: str


@dataclass
class Exploration:
    """One search for defects, and its tally so far."""

    plan: LegPlan
    seed: int
    seconds: float
    folder: Path
    """Where the list of the cases that were played is kept."""
    discovered: Callable[[Discovery], None]
    played: int = 0
    skipped: int = 0
    defects: list[ShownDefect] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Our cases have no names yet, so an entry that gives a kind accepts it on any case.
        entries = (each for each in known_entries(self.plan) if each.kind or not each.patterns)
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

    def _is_new(self, defect: ShownDefect) -> bool:
        seen = Symptom(defect.fault, defect.kind, (*defect.trigger, STREAMED))
        is_known = defect.fault in self.plan.leg.known_faults or any(describes(each, seen) for each in self._known)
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
