"""Plays one case on one arm, through the tap."""

import base64
import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pytest_abgate.arms.scripting import stand_in
from pytest_abgate.diagnose.turns import read_turn
from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import Exchange, Reply
from pytest_abgate.scripted import frontend
from pytest_abgate.scripted.cue import Cue
from pytest_abgate.scripted.family import as_json
from pytest_abgate.scripted.model import Model
from pytest_abgate.suites.conformance import judge, tau2_cases
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.suites.endings import EpisodeResult, HarnessFailed, Scored
from pytest_abgate.suites.protocol import EpisodeRequest
from pytest_abgate.suites.tau2.install import locate
from pytest_abgate.wire import chat_requests as chat
from pytest_abgate.wire.chat import CHAT
from pytest_abgate.wire.json_text import Json, loads

if TYPE_CHECKING:
    import aiohttp


class Test(NamedTuple):
    """The data of a conformance task: one case, either whole or streamed."""

    case: Case
    chunk: int | None
    """The number of tokens in each streamed chunk, or None for a whole reply."""


class CasePlayer:
    """Sends each case's request to one arm, and scores the reply 1 if it has no fault."""

    def __init__(self, leg: Leg, environment: Mapping[str, str], log: Path) -> None:
        self._leg = leg
        self._environment = environment
        self._log = log
        self._tools: dict[str, tau2_cases.Tools] = {}
        self._session: aiohttp.ClientSession | None = None

    async def start(self) -> None:
        import aiohttp

        self._model = Model.load(stand_in(self._leg.candidate).folder)
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())

    async def stop(self) -> None:
        if self._session:
            await self._session.close()

    async def play(self, episode: EpisodeRequest) -> EpisodeResult:
        case, chunk = episode.task.data
        cue = Cue(episode.task.id, output=case.meaning, chunk=chunk or 1)
        request = await self._request(episode, case, cue)
        written = self._model.write(case.meaning, self._opening())
        if case.cut:
            limit = self._tokens_until_cut(case, written)
            request |= chat.token_limit(limit)
            written = self._model.first_tokens(written, limit)
        body = CHAT.streamed(json.dumps(request)) if chunk else json.dumps(request)
        evidence = {"the model wrote": as_json(written), "request": as_json(loads(body)), "expected": _expected(case)}

        status, response = await self._post(episode, body)
        if status != 200:
            return HarnessFailed(response, evidence=evidence)
        turn = read_turn(Exchange(party="agent", request=body, status=status, response=response))
        if turn.reply:
            faults = judge.faults(CHAT.read_request(body), turn.reply, case)
            recalled = await self._recall(episode, cue) if case.compare_prompts else {}
            # Without the cue, a difference reads the same in every test that it shows in.
            prompt = recalled.get("prompt", "").replace(str(cue), "[cue]") or None
            # Under a frontend's grammar for a forced call, it writes JSON in place of its markup.
            evidence["the model wrote"] = as_json(written if case.cut else recalled.get("wrote", written))
            turn = turn.model_copy(update={"faults": faults, "prompt": prompt, "exact": True})
        return Scored(0.0 if turn.faults else 1.0, turns=(turn,), evidence=evidence)

    async def _request(self, episode: EpisodeRequest, case: Case, cue: Cue) -> Json:
        tools = [chat.tool(tool.model_dump()) for tool in case.tools]
        if (domain := episode.task.domain) in tau2_cases.DOMAINS:
            if not self._tools:
                install = locate(self._leg.harness_venv)
                self._tools = await tau2_cases.tools(install, tau2_cases.DOMAINS, self._environment, self._log)
            tools = tau2_cases.offered(self._tools[domain], case)
        opening = [chat.message("system", "You are a helpful assistant."), chat.message("user", str(cue))]
        return chat.request(episode.models["agent"], [*opening, *case.history], tools, temperature=0) | case.request

    def _opening(self) -> str:
        """Render a sample prompt, whose end shows whether the template opens the reasoning."""
        return frontend.prompt_of(chat.request("", [chat.message("user", "Hi")]), self._model) or ""

    def _tokens_until_cut(self, case: Case, written: str) -> int:
        """Choose a token limit that ends the output inside its reasoning or its call, as the case asks."""
        whole = len(self._model.vocabulary.encode(written))
        without_calls = self._model.write(dataclasses.replace(case.meaning, calls=()), self._opening())
        before_calls = len(self._model.vocabulary.encode(without_calls))
        return max(before_calls // 2 if case.cut == "reasoning" else (before_calls + 3 * whole) // 4, 1)

    async def _post(self, episode: EpisodeRequest, body: str) -> tuple[int, str]:
        assert self._session is not None
        url = f"{episode.urls['agent']}/{CHAT.path}"
        async with self._session.post(url, data=body, headers={"Content-Type": "application/json"}) as response:
            return response.status, (await response.read()).decode(errors="replace")

    async def _recall(self, episode: EpisodeRequest, cue: Cue) -> dict[str, str]:
        """Ask the engine for the `prompt` that it got and what it `wrote`. The result is empty if that fails."""
        question = chat.message("user", str(Cue(cue.id, recall=True)))
        _, body = await self._post(episode, json.dumps(chat.request(episode.models["agent"], [question])))
        try:
            return dict(json.loads(base64.b64decode((CHAT.read_reply(body) or Reply()).content, validate=True)))
        except (ValueError, TypeError):
            return {}


def _expected(case: Case) -> str:
    if case.cut:
        return "finish_reason length; beyond that, no one answer is right"
    if case.open:
        return "no one answer is right"
    calls = [{"name": call.name, "arguments": call.arguments} for call in case.calls]
    return as_json({"reasoning": case.reasoning, "content": case.text + case.after, "tool_calls": calls})
