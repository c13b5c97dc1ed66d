"""Plays one case on one arm, through the tap."""

import base64
import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_abgate.arms.scripting import stand_in
from pytest_abgate.diagnose.chat import parse_reply, parse_request
from pytest_abgate.diagnose.replay import streamed
from pytest_abgate.diagnose.turns import read_turn
from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import Exchange, Reply
from pytest_abgate.scripted import frontend
from pytest_abgate.scripted.cue import Cue
from pytest_abgate.scripted.family import as_json
from pytest_abgate.scripted.model import Model
from pytest_abgate.suites.conformance import borrowed, judge
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.suites.suite import Order, Played
from pytest_abgate.suites.tau2.install import locate

if TYPE_CHECKING:
    import aiohttp

Json = dict[str, Any]


class Test(NamedTuple):
    case: Case
    chunk: int | None
    """Tokens a chunk, or None for a whole reply."""


class CasePlayer:
    def __init__(self, leg: Leg, environment: Mapping[str, str], log: Path) -> None:
        self._leg = leg
        self._environment = environment
        self._log = log
        self._tools: dict[str, borrowed.Tools] = {}
        self._session: aiohttp.ClientSession | None = None

    async def start(self) -> None:
        import aiohttp

        self._model = Model.load(stand_in(self._leg.candidate).folder)
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())

    async def stop(self) -> None:
        if self._session:
            await self._session.close()

    async def play(self, order: Order) -> Played:
        case, chunk = order.task.data
        cue = Cue(order.task.id, output=case.meaning, chunk=chunk or 1)
        request = await self._request(order, case, cue)
        written = self._model.write(case.meaning, self._opening())
        if case.cut:
            request["max_tokens"] = self._tokens_until_cut(case, written)
            written = self._model.first_tokens(written, request["max_tokens"])
        evidence = {"the model wrote": as_json(written), "request": as_json(request), "expected": _expected(case)}

        status, body = await self._post(order, request)
        turn = read_turn(Exchange(party="agent", request=json.dumps(request), status=status, response=body))
        if status != 200:
            return Played(error=body, evidence=evidence)
        if turn.reply:
            faults = judge.faults(parse_request(request), turn.reply, case)
            recalled = await self._recall(order, cue) if case.compare_prompts else {}
            # Without the cue, a difference reads the same in every test that it shows in.
            prompt = recalled.get("prompt", "").replace(str(cue), "[cue]") or None
            # Under a frontend's grammar for a forced call, it writes JSON in place of its markup.
            evidence["the model wrote"] = as_json(written if case.cut else recalled.get("wrote", written))
            turn = turn.model_copy(update={"faults": faults, "prompt": prompt, "exact": True})
        return Played(reward=float(not turn.faults), turns=(turn,), evidence=evidence)

    async def _request(self, order: Order, case: Case, cue: Cue) -> Json:
        tools = [{"type": "function", "function": tool.model_dump()} for tool in case.tools]
        if (domain := order.task.domain) in borrowed.DOMAINS:
            install = locate(self._leg.harness_venv)
            self._tools = self._tools or await borrowed.tools(install, borrowed.DOMAINS, self._environment, self._log)
            tools = borrowed.offered(self._tools[domain], case)
        messages = [
            {"role": "system", "content": "You are a helpful assistant."},
            {"role": "user", "content": str(cue)},
        ]
        request: Json = {"model": order.models["agent"], "messages": [*messages, *case.history], "temperature": 0}
        request |= ({"tools": tools} if tools else {}) | case.request
        return streamed(request) if order.task.data.chunk else request

    def _opening(self) -> str:
        """A prompt's end, which says whether the template has opened the reasoning."""
        return frontend.prompt_of({"messages": [{"role": "user", "content": "Hi"}]}, self._model) or ""

    def _tokens_until_cut(self, case: Case, written: str) -> int:
        whole = len(self._model.vocabulary.encode(written))
        without_calls = self._model.write(dataclasses.replace(case.meaning, calls=()), self._opening())
        before_calls = len(self._model.vocabulary.encode(without_calls))
        return max(before_calls // 2 if case.cut == "reasoning" else (before_calls + 3 * whole) // 4, 1)

    async def _post(self, order: Order, request: Json) -> tuple[int, str]:
        assert self._session is not None
        async with self._session.post(f"{order.urls['agent']}/chat/completions", json=request) as response:
            return response.status, (await response.read()).decode(errors="replace")

    async def _recall(self, order: Order, cue: Cue) -> dict[str, str]:
        """The `prompt` that the engine got, and what it `wrote`. Empty where the answer does not come through whole."""
        question = {"role": "user", "content": str(Cue(cue.id, recall=True))}
        _, body = await self._post(order, {"model": order.models["agent"], "messages": [question]})
        try:
            return dict(json.loads(base64.b64decode((parse_reply(body) or Reply()).content, validate=True)))
        except (ValueError, TypeError):
            return {}


def _expected(case: Case) -> str:
    if case.is_open:
        return "finish_reason length; beyond that, " * bool(case.cut) + "no one answer is right"
    calls = [{"name": call.name, "arguments": call.arguments} for call in case.calls]
    return as_json({"reasoning": case.reasoning, "content": case.text + case.after, "tool_calls": calls})
