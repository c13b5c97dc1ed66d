"""Lists the cases of a leg's family, each one whole and streamed in several ways, and plays them through the tap."""

import contextlib
import dataclasses
import fnmatch
import functools
import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic import field_validator, model_validator

from pytest_abgate.errors import InputError, suggest
from pytest_abgate.json_text import Json
from pytest_abgate.legs import values as v
from pytest_abgate.legs.schema import Leg
from pytest_abgate.models.family_choice import family_for
from pytest_abgate.models.stand_in import stand_in
from pytest_abgate.records import Cases, Fault, Harness, KnownFailure, PairKey, Role, Turn
from pytest_abgate.scripted.family import Family
from pytest_abgate.scripted.model import Model
from pytest_abgate.suites.conformance import field_cases, running_server, tau2_cases
from pytest_abgate.suites.conformance.builtin_cases import BUILT_IN
from pytest_abgate.suites.conformance.case import Case, Known, known_for, read_cases
from pytest_abgate.suites.conformance.examiner import Examined, UnaskedGrammarError, examine, examine_every_cut
from pytest_abgate.suites.conformance.preparation import UnplayableError, can_express, prepare
from pytest_abgate.suites.protocol import (
    Catalog,
    EpisodeRequest,
    EpisodeResult,
    HarnessFailed,
    Kinds,
    Player,
    PlayerContext,
    Scored,
    Skipped,
    Suite,
    Task,
)
from pytest_abgate.suites.tau2.install import locate
from pytest_abgate.wire import WIRES
from pytest_abgate.wire.chat import CHAT
from pytest_abgate.wire.completions import COMPLETIONS
from pytest_abgate.wire.protocol import InexpressibleError, Wire

if TYPE_CHECKING:
    import aiohttp

_EVERY_CUT: Literal["cuts"] = "cuts"
_NOT_SERVED = (404, 405, 501)

CUSTOM = "custom"
_USUAL_CHUNK = 5
_CASES = BUILT_IN | {
    "sampling": field_cases.sampling,
    "grammars": field_cases.grammars,
    "edges": field_cases.edges,
    "native": field_cases.native,
}
GROUPS = (*_CASES, *tau2_cases.DOMAINS, CUSTOM)


class Test(NamedTuple):
    """The data of a conformance task: one case, either whole or streamed."""

    case: Case
    chunk: int | Literal["cuts"] | None
    """The number of tokens in each streamed chunk, or None for a whole reply."""
    api: str = CHAT.name


class EpisodeEndedError(Exception):
    """The tap has ended the episode, because the arm gave no answer at all."""


def model_of(leg: Leg, role: Role) -> Model:
    """The scripted model behind an arm. A kind that cannot be given a chat template has the candidate's."""
    arm = leg.arm(role)
    takes_a_template = "chat_template" in type(arm).model_fields
    return Model.load(stand_in(arm if takes_a_template else leg.candidate).folder)


def _skipped(fault: Fault) -> Skipped:
    """Skip a case for a reason that lies with the arm. That counts against it if the other arm can play the case."""
    return Skipped(fault.detail, turns=(Turn(faults=(fault,), exact=True),))


class CasePlayer:
    """Sends each case's request to one arm, and scores the reply 1 if it has no fault."""

    def __init__(self, leg: Leg, context: PlayerContext) -> None:
        self._leg = leg
        self._context = context
        self._tools: dict[str, tau2_cases.Tools] = {}
        self._served = {CHAT.name: True}
        self._session: aiohttp.ClientSession | None = None

    async def start(self) -> None:
        import aiohttp

        self._model = None if isinstance(self._leg, RunningServerLeg) else model_of(self._leg, self._context.role)
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())

    async def stop(self) -> None:
        if self._session:
            await self._session.close()

    async def play(self, episode: EpisodeRequest) -> EpisodeResult:
        """Play a case. If it fails, play it once more, so that the report can say whether it always does."""
        try:
            wire, examine_once = await self._examiner(episode)
            if not await self._serves(wire, episode):
                kind = f"/v1/{wire.path} is not served"
                return _skipped(Fault(name="http_error", kind=kind, detail=kind, part="status"))
            first = await examine_once()
            if not first.turn.faults:
                return Scored(1.0, turns=(first.turn,), evidence=first.evidence)
            second = first
            with contextlib.suppress(UnplayableError):
                second = await examine_once()
        except UnaskedGrammarError as error:
            kind = "grammar differs (it forbids what the model wrote)"
            return _skipped(Fault(name="settings_differ", kind=kind, detail=str(error), part="settings"))
        except UnplayableError as error:
            return Skipped(str(error), turns=())
        except InexpressibleError as error:
            return Skipped(f"its API cannot express {error}", turns=(), for_both_arms=True)
        except EpisodeEndedError as error:
            return HarnessFailed(str(error))
        flaky = None if second.turn.faults else first.turn.faults[0]
        return Scored(0.0, turns=(first.turn,), evidence=first.evidence, flaky=flaky)

    async def _serves(self, wire: Wire, episode: EpisodeRequest) -> bool:
        """Whether the arm has an API at all. A plain request tells that from a refusal of the case."""
        if wire.name not in self._served:
            status, _ = await self._post(
                episode, wire, wire.probes(episode.models["agent"], limit_tokens=True)[0].decode()
            )
            self._served[wire.name] = status not in _NOT_SERVED
        return self._served[wire.name]

    async def _examiner(self, episode: EpisodeRequest) -> tuple[Wire, Callable[[], Awaitable[Examined]]]:
        """Return the API through which this arm gets the test, and the function that plays it once."""
        (case, chunk, api), served_as = episode.task.data, episode.models["agent"]
        post, wire = functools.partial(self._post, episode), WIRES[api]
        if self._model is None:
            return wire, lambda: running_server.examine(case, wire, post, served_as, streamed=chunk is not None)
        # The scripted arm has no frontend to test, and is faultless in any API.
        if self._leg.arm(self._context.role).kind == "scripted":
            wire = CHAT
        prepared = prepare(case, self._model, served_as, await self._offer(episode))
        prepared = dataclasses.replace(prepared, wire=wire, added_faults=self._context.added_faults)
        if chunk == _EVERY_CUT:
            return wire, lambda: examine_every_cut(prepared, post, episode.task.id)
        return wire, lambda: examine(prepared, post, episode.task.id, chunk)

    async def _offer(self, episode: EpisodeRequest) -> list[Json] | None:
        """The tools of a case from τ², which only its harness knows."""
        if (domain := episode.task.domain) not in tau2_cases.DOMAINS:
            return None
        if not self._tools:
            install, context = locate(self._leg.harness_venv), self._context
            self._tools = await tau2_cases.tools(install, tau2_cases.DOMAINS, context.environment, context.log)
        return tau2_cases.offered(self._tools[domain], episode.task.data.case)

    async def _post(self, episode: EpisodeRequest, wire: Wire, body: str) -> tuple[int, str]:
        assert self._session is not None
        url = f"{episode.urls['agent']}/{wire.path}"
        async with self._session.post(url, data=body, headers={"Content-Type": "application/json"}) as response:
            text = (await response.read()).decode(errors="replace")
        if response.status != 200 and '"abgate_tap"' in text:
            raise EpisodeEndedError(text)
        return response.status, text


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


class RunningServerLeg(ConformanceLeg):
    """A conformance leg whose arms have models that we cannot script."""


class Conformance(Suite[ConformanceLeg]):
    """The suite that tests the arms' parsers on known outputs of the scripted model."""

    name = "conformance"
    keys = ConformanceLeg
    always_scripted = True
    smoke_domain = "retail"
    records_tokens = False
    needs_a_floor_alone = False

    def fitted(self, leg: ConformanceLeg, kinds: Kinds, *, scripted: bool) -> tuple[ConformanceLeg, Kinds]:
        """No cue may reach a real model. A scripted baseline has no answers to compare with one, and is left out."""
        is_scripted = {role: kinds[role].can_be_scripted(arm) for role, arm in leg.arms.items()}
        if is_scripted["candidate"]:
            if "baseline" in kinds and not is_scripted["baseline"] and not kinds["baseline"].is_recorded:
                raise InputError(
                    f"the scripted model cannot stand behind the baseline, which is a {kinds['baseline'].name} arm. "
                    "Make it the candidate, or give both arms a kind that runs an engine."
                )
            return leg, kinds
        kept = {role: kind for role, kind in kinds.items() if not is_scripted[role]}
        keys = dict(leg) | {"baseline": leg.baseline if "baseline" in kept else None}
        if "apis" not in leg.model_fields_set:
            keys["apis"] = tuple(WIRES)
        return RunningServerLeg.model_construct(leg.model_fields_set, **keys), kept

    def catalog(self, leg: ConformanceLeg) -> Catalog:
        if unknown := next((domain for domain in leg.domains if domain not in GROUPS), None):
            raise InputError(f'domain "{unknown}" is unknown. {suggest(unknown, GROUPS)}')
        if isinstance(leg, RunningServerLeg):
            return _for_a_running_server(leg)
        family, own = family_for(leg.candidate), read_cases(leg.cases)
        groups = {name: cases(family) for name, cases in _CASES.items()} | {CUSTOM: list(own.case)}
        notices: tuple[str, ...] = ()
        if wanted := [domain for domain in tau2_cases.DOMAINS if domain in leg.domains]:
            try:
                groups |= {domain: tau2_cases.cases(locate(leg.harness_venv), domain) for domain in wanted}
            except InputError as error:
                if leg.harness_venv:
                    raise
                notices = (f"The cases of τ²'s own tools are left out: {error}",)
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
            fingerprints=_fingerprints(tasks),
            notices=notices,
            cases=Cases(
                open=tuple(task.id for each in tasks.values() for task in each if task.data.case.is_open),
                with_prompts=tuple(task.id for task in in_chat if not task.data.case.is_invalid),
                in_other_apis=tuple(task.id for task in all_tasks if task.data.api != CHAT.name),
                plainest=_plainest(leg.apis, "plain-text" if leg.apis == (COMPLETIONS.name,) else "one-call"),
                known=_known_failures(known_for(own, family.name), all_tasks),
            ),
        )

    def player(self, leg: ConformanceLeg, context: PlayerContext) -> Player:
        return CasePlayer(leg, context)


def _for_a_running_server(leg: RunningServerLeg) -> Catalog:
    groups = {name: cases for name, cases in running_server.cases().items() if name in leg.domains}
    if not groups:
        raise InputError(f"on a running server, domains has to name some of {', '.join(running_server.cases())}.")
    tasks = {
        group: [
            Task(group, _test_name(api, case.name, "stream" if chunk else "whole"), data=Test(case, chunk, api))
            for api in leg.apis
            for case in cases
            if running_server.can_express(WIRES[api], case)
            for chunk in (None, 1)
        ]
        for group, cases in groups.items()
    }
    all_tasks = [task for each in tasks.values() for task in each]
    notice = "This server's model cannot be scripted, so only the checks that hold for any model were run."
    if left_out := [name for name in leg.domains if name not in groups]:
        notice += f" These groups do not apply: {', '.join(left_out)}."
    rules = Cases(
        plainest=_plainest(leg.apis, running_server.PLAINEST),
        known=_known_failures(known_for(read_cases(leg.cases), None), all_tasks),
        of_a_running_server=True,
        apis_are_optional="apis" not in leg.model_fields_set,
    )
    harness = Harness(name="conformance", version="running server", fingerprint="1")
    return Catalog(harness, tasks, _fingerprints(tasks), notices=(notice,), cases=rules)


def _fingerprints(tasks: Mapping[str, list[Task]]) -> dict[str, str]:
    texts = {group: repr([task.data for task in each]) for group, each in tasks.items()}
    return {group: hashlib.sha256(text.encode()).hexdigest()[:12] for group, text in texts.items()}


def _known_failures(entries: Sequence[Known], tasks: list[Task]) -> tuple[KnownFailure, ...]:
    patterns = [pattern for each in entries for pattern in each.patterns]
    return tuple(KnownFailure(pattern=pattern, cases=_matching(pattern, tasks)) for pattern in patterns)


def _test_name(api: str, case: str, form: str) -> str:
    return f"{case}-{form}" if api == CHAT.name else f"{api}-{case}-{form}"


def _plainest(apis: Sequence[str], case: str) -> str:
    return _test_name(CHAT.name if CHAT.name in apis else apis[0], case, "whole")


def _tasks(group: str, cases: list[Case], family: Family, apis: Sequence[str]) -> list[Task]:
    for_the_family = [case for case in cases if not case.families or family.name in case.families]
    return [Task(group, name, data=test) for api in apis for case in for_the_family for name, test in _tests(case, api)]


def _tests(case: Case, api: str) -> Iterator[tuple[str, Test]]:
    """Yield a case's tests in one API, with their names. Only chat has a test for each chunking."""
    if api == case.api == CHAT.name:
        yield f"{case.name}-whole", Test(case, None)
        yield from ((f"{case.name}-stream{size}", Test(case, size)) for size in case.chunks)
        if case.every_cut:
            yield f"{case.name}-{_EVERY_CUT}", Test(case, _EVERY_CUT)
    elif api == case.api or (case.api == CHAT.name and can_express(WIRES[api], case)):
        yield _test_name(api, case.name, "whole"), Test(case, None, api)
        yield _test_name(api, case.name, f"stream{_USUAL_CHUNK}"), Test(case, _USUAL_CHUNK, api)


def _matching(pattern: str | None, tasks: list[Task]) -> tuple[str, ...]:
    """Find the tests that a pattern names: by their case's name, their own name, or the end of their node id."""
    if pattern is None:
        return ()

    def names(task: Task) -> tuple[str, ...]:
        node = PairKey(task.domain, task.id, 0).name
        return task.data.case.name, task.id, node, f"{task.domain}::{node}"

    return tuple(task.id for task in tasks if any(fnmatch.fnmatchcase(name, pattern) for name in names(task)))
