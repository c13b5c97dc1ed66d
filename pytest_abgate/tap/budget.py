"""Counts what a run spends on hosted models, and refuses the call that would take it past `max_cost`."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import NamedTuple

from pytest_abgate.records import Charge
from pytest_abgate.tap.endpoint import Answer, Endpoint
from pytest_abgate.wire.protocol import Wire

_BYTES_PER_TOKEN = 3
"""For a call whose usage is unknown. Most text has more, so the guess is on the high side."""
_LONG_REPLY_TOKENS = 4096


class Prices(NamedTuple):
    """The dollars for a million input and output tokens of each model that is paid for, and the run's cap."""

    by_model: Mapping[str, tuple[float, float]]
    max_cost: float | None = None

    def dollars(self, charge: Charge) -> float:
        for_input, for_output = self.by_model.get(charge.model, (0, 0))
        return (charge.prompt * for_input + charge.completion * for_output) / 1e6


class OverBudgetError(Exception):
    """The next call would take the run past its cap. The message is written for the user."""


class Budget:
    """A run's spending, over all its sittings.

    A call's cost is known only afterwards. So each call in flight holds back the price of a long reply, and near the
    cap the calls go one at a time. The run stops when the dearest call so far would no longer fit.
    """

    def __init__(self, prices: Prices, earlier: Iterable[Charge], keep: Callable[[Charge], None]) -> None:
        self._prices, self._keep = prices, keep
        self._spent = 0.0
        self._dearest: defaultdict[str, float] = defaultdict(float)
        """For each model, the dollars of its dearest call so far."""
        for charge in earlier:
            self._spent += prices.dollars(charge)
            self._note_call(charge)
        self._held: list[float] = []
        self._call_ended = asyncio.Event()

    def covers(self, endpoint: Endpoint) -> bool:
        return any(model in self._prices.by_model for model in endpoint.billed_models)

    def add(self, charge: Charge) -> None:
        self._spent += self._prices.dollars(charge)
        self._keep(charge)

    @contextlib.asynccontextmanager
    async def paying_for(self, endpoint: Endpoint, wire: Wire, request: bytes) -> AsyncIterator[list[Answer]]:
        """Wait until the cap has room for a call, and charge for the answer that the block puts into the list."""
        models = endpoint.billed_models
        guess = max((_guess(model, request, b"") for model in models), key=self._prices.dollars)
        held = await self._hold(models, guess)
        answers: list[Answer] = []
        try:
            yield answers
        finally:
            self._held.remove(held)
            self._call_ended.set()
            # A provider may well bill a call that we stopped waiting for.
            if not answers or answers[0].timed_out:
                self.add(guess)
            elif answers[0].ok:
                model = answers[0].served_by if answers[0].served_by in models else guess.model
                charge = _charge(str(model), wire, request, answers[0].body)
                self._note_call(charge)
                self.add(charge)

    def _note_call(self, charge: Charge) -> None:
        self._dearest[charge.model] = max(self._dearest[charge.model], self._prices.dollars(charge))

    async def _hold(self, models: tuple[str, ...], guess: Charge) -> float:
        cap = self._prices.max_cost
        with_long_reply = self._prices.dollars(guess.model_copy(update={"completion": _LONG_REPLY_TOKENS}))
        while True:
            expected = max(self._prices.dollars(guess), *(self._dearest[model] for model in models))
            held = max(expected, with_long_reply)
            needed = sum(self._held) + held if any(self._held) else expected
            if cap is None or not held or self._spent + needed <= cap:
                self._held.append(held)
                return held
            if not any(self._held):
                raise OverBudgetError(
                    f"the run has spent ${self._spent:.2f} on hosted models, and its next call may take it past "
                    f"max_cost = {cap:g}. Raise max_cost, and finish the run with --leg-resume"
                )
            self._call_ended.clear()
            await self._call_ended.wait()


def _guess(model: str, request: bytes, answer: bytes) -> Charge:
    return Charge(model=model, prompt=len(request) // _BYTES_PER_TOKEN, completion=len(answer) // _BYTES_PER_TOKEN)


def _charge(model: str, wire: Wire, request: bytes, answer: bytes) -> Charge:
    """Take a call's tokens from its usage, or else from the sizes of its bodies."""
    text, guess = answer.decode(errors="replace"), _guess(model, request, answer)
    reply = wire.read_reply(text) or wire.read_stream(text)
    if reply is None:
        return guess
    return Charge(
        model=model, prompt=reply.prompt_tokens or guess.prompt, completion=reply.completion_tokens or guess.completion
    )
