"""Plays one case on one arm, through the tap."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Literal, NamedTuple

from pytest_abgate.arms.scripting import stand_in
from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import Fault, Role, Turn
from pytest_abgate.scripted.model import Model
from pytest_abgate.suites.conformance import tau2_cases
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.suites.conformance.examiner import Examined, UnaskedGrammarError, examine, examine_every_cut
from pytest_abgate.suites.conformance.preparation import Prepared, UnplayableError, prepare
from pytest_abgate.suites.endings import EpisodeResult, HarnessFailed, Scored, Skipped
from pytest_abgate.suites.protocol import EpisodeRequest, PlayerContext
from pytest_abgate.suites.tau2.install import locate
from pytest_abgate.wire import WIRES
from pytest_abgate.wire.chat import CHAT
from pytest_abgate.wire.json_text import Json
from pytest_abgate.wire.protocol import InexpressibleError, Wire

if TYPE_CHECKING:
    import aiohttp

EVERY_CUT: Literal["cuts"] = "cuts"
_NOT_SERVED = (404, 405, 501)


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

        self._model = model_of(self._leg, self._context.role)
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())

    async def stop(self) -> None:
        if self._session:
            await self._session.close()

    async def play(self, episode: EpisodeRequest) -> EpisodeResult:
        """Play a case. If it fails, play it once more, so that the report can say whether it always does."""
        try:
            prepared = prepare(episode.task.data.case, self._model, episode.models["agent"], await self._offer(episode))
            prepared = dataclasses.replace(prepared, added_faults=self._context.added_faults)
            # The scripted arm has no frontend to test, and is faultless in any API.
            if self._leg.arm(self._context.role).kind != "scripted":
                prepared = dataclasses.replace(prepared, wire=WIRES[episode.task.data.api])
            if not await self._serves(prepared.wire, episode):
                kind = f"/v1/{prepared.wire.path} is not served"
                return _skipped(Fault(name="http_error", kind=kind, detail=kind, part="status"))
            first = await self._examine(prepared, episode)
            if not first.turn.faults:
                return Scored(1.0, turns=(first.turn,), evidence=first.evidence)
            second = await self._examine(prepared, episode)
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

    async def _examine(self, prepared: Prepared, episode: EpisodeRequest) -> Examined:
        post, chunk = functools.partial(self._post, episode), episode.task.data.chunk
        if chunk == EVERY_CUT:
            return await examine_every_cut(prepared, post, episode.task.id)
        return await examine(prepared, post, episode.task.id, chunk)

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
