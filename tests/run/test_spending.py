"""Hosted models cost money: a billing error stops the run, and so does `max_cost`."""

import asyncio
import datetime
import json
import tomllib

import pytest
from aiohttp import web

from pytest_abgate import read_run
from pytest_abgate.errors import InputError
from pytest_abgate.legs.schema import Leg
from pytest_abgate.plan.paid_models import prices_of, retirement_warnings
from pytest_abgate.tap.budget import Budget, OverBudgetError, Prices
from pytest_abgate.tap.endpoint import Answer, Endpoint
from pytest_abgate.tap.providers import list_price, retirement
from pytest_abgate.wire.chat import CHAT
from tests.support.clock import in_virtual_time
from tests.support.night import error, healthy, when
from tests.support.setups import starter
from tests.support.site import ROOT, lines_of

A_DOLLAR_A_CALL = {"input": 0, "output": 1000}
"""The price at which `billed` makes each call cost a dollar."""


def billed(call):
    call.reply["usage"]["completion_tokens"] = 1000


def overloaded_within(call):
    return web.json_response({"error": {"type": "overloaded_error", "message": "Overloaded"}})


@pytest.mark.parametrize("party", ["candidate", "user"])
@pytest.mark.parametrize("refusal", [error(402), error(400, "Your credit balance is too low to access the API.")])
def test_a_billing_error_is_no_score_and_stops_the_run_until_a_resume(night, party, refusal):
    server = getattr(night, party)
    server.behaviour = when(lambda call: call.number >= 4, refusal)
    stopped = night.run(concurrency=1)
    rewards, asked = {each.reward for each in read_run(night.run_folder).episodes}, server.requests
    server.behaviour = healthy

    assert (stopped.verdict.state, 0 in rewards) == ("incomplete", False)
    assert asked <= 6  # Each arm may have had one request on its way.
    assert "billing" in str(stopped.verdict.reasons)
    assert night.resume().verdict.state == "parity"


@pytest.mark.parametrize("refusal", [error(520), error(524), error(598), overloaded_within])
def test_what_a_proxy_or_load_causes_is_retried(night, refusal):
    night.candidate.behaviour = when(lambda call: call.number % 7 == 3, refusal)
    summary = night.run()

    assert (summary.verdict.state, summary.overall.pass1.candidate) == ("parity", 1)
    assert summary.candidate.retries >= 4


def test_max_cost_holds_across_resumes_and_a_higher_one_finishes_the_run(night):
    night.user.behaviour = billed
    stopped = night.run(prices={"sim": A_DOLLAR_A_CALL, "m": {"input": 0, "output": 0}}, max_cost=7.5, concurrency=1)
    calls = night.user.requests

    assert (stopped.verdict.state, calls) == ("incomplete", 7)
    assert "max_cost = 7.5" in str(stopped.verdict.reasons)
    assert (night.resume().verdict.state, night.user.requests) == ("incomplete", calls)

    legs = night.folder / "legs.toml"
    legs.write_text(legs.read_text().replace("max_cost = 7.5", "max_cost = 100"))
    assert night.resume().verdict.state == "parity"
    charges = lines_of(night.run_folder / "charges.jsonl")
    charged = sum(each["completion"] for each in charges if each["model"] == "sim") / 1000
    assert charged == pytest.approx(night.user.requests, abs=0.5)


def test_calls_that_start_together_do_not_pass_the_cap_together():
    endpoint, charges = Endpoint("sim", "http://sim/v1", billed_models=("sim",)), []
    reply = {"choices": [{"message": {}}], "usage": {"prompt_tokens": 1, "completion_tokens": 1000}}

    async def call(budget):
        async with budget.paying_for(endpoint, CHAT, b'{"messages": []}') as answers:
            await asyncio.sleep(1)
            answers.append(Answer(status=200, body=json.dumps(reply).encode()))

    async def crowd():
        budget = Budget(Prices({"sim": (0, 1000)}, max_cost=5), (), charges.append)
        return await asyncio.gather(*(call(budget) for _ in range(32)), return_exceptions=True)

    refused = [each for each in in_virtual_time(crowd()) if isinstance(each, OverBudgetError)]

    assert (len(charges), len(refused)) == (5, 27)


def test_a_cap_without_a_known_price_is_refused_before_any_call(night):
    with pytest.raises(InputError, match='max_cost needs the price of "sim"'):
        night.run(max_cost=5)

    assert (night.user.requests, night.run_folder.exists()) == (0, False)


def test_litellm_s_prices_count_unless_the_leg_gives_its_own():
    listed, own = (
        prices_of(starter("qwen3.6", *keys)) for keys in ((), ['prices."gpt-5.2"={ input = 1, output = 2 }'])
    )

    assert (listed.max_cost, listed.by_model["gpt-5.2"]) == (100, list_price("gpt-5.2"))
    assert own.by_model["gpt-5.2"] == (1, 2)


def test_no_default_and_no_starter_leg_names_a_model_that_has_a_day_of_retirement():
    legs = tomllib.loads((ROOT / "legs.toml").read_text())
    (routed,) = (leg["routes"]["targets"] for leg in legs["leg"] if leg["name"] == "mmlu-redux")
    models = [target["id"] for target in routed.values()]
    for party in ("user", "judge"):
        models += [legs["defaults"][party]["model"], Leg.model_fields[party].default.model]

    assert [model for model in models if retirement(model) or not list_price(model)] == []


@pytest.mark.parametrize(
    ("today", "said"),
    [("2026-10-15", None), ("2026-10-16", "will be retired on 2027-01-14"), ("2027-01-14", "was retired on")],
)
def test_a_model_s_retirement_is_announced_90_days_ahead(today, said):
    plan = starter("qwen3.6", "user.model=gpt-4.1-2025-04-14")
    warnings = list(retirement_warnings(plan, datetime.date.fromisoformat(today)))

    assert [said in each and "expect other scores" in each for each in warnings] == ([True] if said else [])
