"""Lists the cases of a leg's family: each one whole, and streamed in several chunk sizes."""

import fnmatch
import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from pydantic import field_validator, model_validator

from pytest_abgate.arms.family_choice import family_for
from pytest_abgate.errors import InputError, suggest
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import Cases, Harness, KnownFailure, PairKey
from pytest_abgate.scripted.family import Family
from pytest_abgate.suites.conformance import tau2_cases
from pytest_abgate.suites.conformance.builtin import BUILT_IN, GIVE_WAY
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.suites.conformance.case_file import known_for, read_cases
from pytest_abgate.suites.conformance.player import EVERY_CUT, CasePlayer, Test
from pytest_abgate.suites.conformance.preparation import can_express
from pytest_abgate.suites.protocol import Catalog, Player, PlayerContext, Suite, Task
from pytest_abgate.suites.tau2.install import locate
from pytest_abgate.wire import WIRES
from pytest_abgate.wire.chat import CHAT

CUSTOM = "custom"
_USUAL_CHUNK = 5
GROUPS = (*BUILT_IN, *tau2_cases.DOMAINS, CUSTOM)


class ConformanceLeg(Leg):
    """A leg of the conformance suite, whose domains are the groups of cases."""

    domains: v.Words = GROUPS
    apis: v.Words = (CHAT.name,)

    @field_validator("apis")
    @classmethod
    def _are_known(cls, apis: tuple[str, ...]) -> tuple[str, ...]:
        if not apis:
            raise ValueError(f"is empty. List some of {', '.join(WIRES)}")
        if unknown := next((api for api in apis if api not in WIRES), None):
            raise ValueError(f'has "{unknown}", which is unknown. {suggest(unknown, WIRES)}'.rstrip("."))
        return tuple(dict.fromkeys(apis))

    @field_validator("domains")
    @classmethod
    def _keep_the_parser_cases(cls, domains: tuple[str, ...]) -> tuple[str, ...]:
        """Let a τ² leg's domains narrow only the τ² groups, or its gate would pass without the cases that matter."""
        if set(domains) <= set(tau2_cases.DOMAINS):
            return tuple(each for each in GROUPS if each in domains or each not in tau2_cases.DOMAINS)
        return domains

    @model_validator(mode="before")
    @classmethod
    def _every_case_once(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Override the keys for sampling tasks, which a τ² leg keeps when only its `suite` is changed."""
        return table | {"tasks": 0, "trials": 1, "replay_turns": 0, "stop_early": False, "max_unscored": 0}


class Conformance(Suite[ConformanceLeg]):
    """The suite that tests the arms' parsers on known outputs of the scripted model."""

    name = "conformance"
    keys = ConformanceLeg
    always_scripted = True
    smoke_domain = "retail"
    records_tokens = False
    needs_a_floor_alone = False

    def catalog(self, leg: ConformanceLeg) -> Catalog:
        if unknown := next((domain for domain in leg.domains if domain not in GROUPS), None):
            raise InputError(f'domain "{unknown}" is unknown. {suggest(unknown, GROUPS)}')
        family, own = family_for(leg.candidate), read_cases(leg.cases)
        groups = {name: cases(family) for name, cases in BUILT_IN.items()} | {CUSTOM: list(own.case)}
        notices: tuple[str, ...] = ()
        if wanted := [domain for domain in tau2_cases.DOMAINS if domain in leg.domains]:
            try:
                groups |= {domain: tau2_cases.cases(locate(leg.harness_venv), domain) for domain in wanted}
            except InputError as error:
                if leg.harness_venv:
                    raise
                notices = (f"The cases of τ²'s own tools are left out: {error}",)
        groups = _giving_way(groups, {case.name for case in own.case})
        names = Counter(case.name for cases in groups.values() for case in cases)
        if twice := next((case.name for case in own.case if names[case.name] > 1), None):
            raise InputError(f'{leg.cases}: there is already a case named "{twice}". Rename yours.')

        every = {group: _tasks(group, cases, family, leg.apis) for group, cases in groups.items()}
        tasks = {group: every[group] for group in leg.domains if every.get(group)}
        all_tasks = [task for each in every.values() for task in each]
        in_chat = [task for task in all_tasks if task.data.api == CHAT.name]
        if twice := next((name for name, count in Counter(task.id for task in all_tasks).items() if count > 1), None):
            raise InputError(f'{leg.cases}: two tests would be named "{twice}". Rename your case.')
        return Catalog(
            harness=Harness(name="conformance", version=family.name, fingerprint="1"),
            tasks=tasks,
            fingerprints={
                group: hashlib.sha256(repr([t.data for t in each]).encode()).hexdigest()[:12]
                for group, each in tasks.items()
            },
            notices=notices,
            cases=Cases(
                open=tuple(task.id for each in tasks.values() for task in each if task.data.case.is_open),
                with_prompts=tuple(task.id for task in in_chat if not task.data.case.is_invalid),
                in_other_apis=tuple(task.id for task in all_tasks if task.data.api != CHAT.name),
                plainest="one-call-whole" if CHAT.name in leg.apis else f"{leg.apis[0]}-one-call-whole",
                known=tuple(
                    KnownFailure(pattern=pattern, cases=_matching(pattern, all_tasks))
                    for each in known_for(own, family.name)
                    for pattern in each.patterns
                ),
            ),
        )

    def player(self, leg: ConformanceLeg, context: PlayerContext) -> Player:
        return CasePlayer(leg, context)


def _giving_way(groups: dict[str, list[Case]], taken: Collection[str]) -> dict[str, list[Case]]:
    """Leave out the built-in cases whose names a user's file has had since before those cases were added."""
    return {
        group: [case for case in cases if group not in GIVE_WAY or case.name not in taken]
        for group, cases in groups.items()
    }


def _tasks(group: str, cases: list[Case], family: Family, apis: Sequence[str]) -> list[Task]:
    for_the_family = [case for case in cases if not case.families or family.name in case.families]
    return [Task(group, name, data=test) for api in apis for case in for_the_family for name, test in _tests(case, api)]


def _tests(case: Case, api: str) -> Iterator[tuple[str, Test]]:
    """Yield a case's tests in one API, with their names. Only chat has a test for each chunking."""
    if api == CHAT.name:
        yield f"{case.name}-whole", Test(case, None)
        yield from ((f"{case.name}-stream{size}", Test(case, size)) for size in case.chunks)
        if case.every_cut:
            yield f"{case.name}-{EVERY_CUT}", Test(case, EVERY_CUT)
    elif can_express(WIRES[api], case):
        yield f"{api}-{case.name}-whole", Test(case, None, api)
        yield f"{api}-{case.name}-stream{_USUAL_CHUNK}", Test(case, _USUAL_CHUNK, api)


def _matching(pattern: str | None, tasks: list[Task]) -> tuple[str, ...]:
    """Find the tests that a pattern names: by their case's name, their own name, or the end of their node id."""
    if pattern is None:
        return ()

    def names(task: Task) -> tuple[str, ...]:
        node = PairKey(task.domain, task.id, 0).name
        return task.data.case.name, task.id, node, f"{task.domain}::{node}"

    return tuple(task.id for task in tasks if any(fnmatch.fnmatchcase(name, pattern) for name in names(task)))
