"""Plays single conformance cases on a leg's arms, outside any run, and shrinks those that fail."""

import asyncio
import dataclasses
import functools
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from pytest_abgate.errors import RunError
from pytest_abgate.judge.comparison import basis_of_a_case, is_on_purpose, judge
from pytest_abgate.judge.triggers import STREAMED
from pytest_abgate.records import Fault, Role, Turn
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.resolve.tokens import prompts_may_differ
from pytest_abgate.run import held_arms
from pytest_abgate.run.concurrency import first_of
from pytest_abgate.run.episodes import require_alive
from pytest_abgate.run.standalone_arms import reserved_pool
from pytest_abgate.suites.conformance.builtin.parts import with_a_call
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.suites.conformance.examiner import examine
from pytest_abgate.suites.conformance.player import model_of
from pytest_abgate.suites.conformance.preparation import UnplayableError, prepare
from pytest_abgate.suites.conformance.shrinking import shrink
from pytest_abgate.tap.health import Health
from pytest_abgate.wire.protocol import Wire


class Defect(NamedTuple):
    """What has to stay the same while a case shrinks."""

    arm: Role
    fault: str
    kind: str | None
    trigger: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.fault}: {self.kind}"


class CaseRunner:
    """Finds the defects that a leg's running arms show on a case."""

    def __init__(self, resolved: ResolvedLeg, arms: Mapping[Role, Health]) -> None:
        self._resolved = resolved
        self._arms = arms
        self._models = {role: model_of(resolved.leg, role) for role in arms}

    async def defects(self, case: Case) -> dict[Defect, str]:
        """Play a case whole and streamed. Return each defect with what was seen, or raise `UnplayableError`."""
        found: dict[Defect, str] = {}
        for chunk in (None, *case.chunks):
            turns = await asyncio.gather(*(self._play(role, case, chunk) for role in self._arms))
            for role, fault in self._own_faults(case, dict(zip(self._arms, turns, strict=True))):
                defect = Defect(role, fault.name, fault.kind, tuple(each for each in fault.trigger if each != STREAMED))
                found.setdefault(defect, self._resolved.secrets.redact(fault.detail))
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

    async def shows(self, defect: Defect, case: Case) -> bool:
        try:
            return defect in await self.defects(case)
        except UnplayableError:
            return False

    async def shrink(self, case: Case, defect: Defect) -> Case:
        return await shrink(case, functools.partial(self.shows, defect))

    def _own_faults(self, case: Case, turns: Mapping[Role, Turn]) -> list[tuple[Role, Fault]]:
        """The faults that only one arm has, and the candidate's changes. In a strict leg, it has no excuse."""
        leg = self._resolved.leg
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
        prepared = prepare(case, self._models[role], self._resolved.leg.arm(role).model)
        prepared = dataclasses.replace(prepared, added_faults=self._resolved.faults.added)
        return (await examine(prepared, functools.partial(self._post, role), case.name, chunk)).turn

    async def _post(self, role: Role, wire: Wire, body: str) -> tuple[int, str]:
        """Send a request. An error counts as the arm's answer only if the arm is alive."""
        arm = self._arms[role]
        answer = await arm.ask(body.encode(), self._resolved.leg.request_timeout or None, wire)
        if answer.status is None or answer.status >= 500:
            await require_alive(arm, self._resolved, role)
        if answer.status is None:
            raise RunError(f"{self._resolved.leg.title(role)} gave no answer to a case: {answer.error}", arm=role)
        return answer.status, answer.body.decode(errors="replace")


async def with_arms(
    resolved: ResolvedLeg, logs: Path, note: Callable[[str], None], work: Callable[[CaseRunner], Awaitable[None]]
) -> None:
    """Start a conformance leg's arms, or attach to them, and do some work with them. Raises `RunError` if one dies."""
    attached = await held_arms.attach(resolved, note)
    async with reserved_pool(resolved, resolved.roles, logs, note, attached) as (pool, _):
        async with asyncio.TaskGroup() as group:
            starting = {role: group.create_task(pool.start(role)) for role in resolved.roles}
        runner = CaseRunner(resolved, {role: task.result().health for role, task in starting.items()})

        async def do_the_work() -> None:
            await work(runner)

        await first_of(do_the_work(), *map(pool.watch, resolved.roles))
