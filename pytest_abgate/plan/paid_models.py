"""The hosted models that a leg calls: what they cost, and whether they are about to be retired."""

import datetime
from collections.abc import Iterator

from pytest_abgate.errors import InputError
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.records import SIMULATORS, Role
from pytest_abgate.tap.budget import Prices
from pytest_abgate.tap.providers import list_price, retirement

_NOTICE = datetime.timedelta(days=90)


def billed_models(plan: LegPlan, role: Role) -> tuple[str, ...]:
    """The models for which a call to this arm is billed. An arm on the user's own weights has none."""
    arm_plan, given = plan.arms[role], plan.leg.prices
    if arm_plan.backend != "external" or arm_plan.kind.is_recorded:
        return ()
    if not arm_plan.kind.hosted:
        return (arm_plan.arm.model,) if arm_plan.arm.model in given else ()
    return arm_plan.kind.models_behind(arm_plan.arm) or tuple(given) or (arm_plan.arm.model,)


def _paid_models(plan: LegPlan) -> list[str]:
    simulators = [plan.scripting.simulators[party] for party in SIMULATORS if party in plan.tasks.parties]
    models = [each.model for each in simulators if each]
    return list(dict.fromkeys([*models, *(each for role in plan.roles for each in billed_models(plan, role))]))


def prices_of(plan: LegPlan) -> Prices:
    """The prices of the models that the leg pays for. Raises `InputError` for a `max_cost` that could not be kept."""
    leg, models = plan.leg, _paid_models(plan)
    given = {model: (price.input, price.output) for model, price in leg.prices.items()}
    known = {model: price for model in models if (price := given.get(model) or list_price(model))}
    if leg.max_cost is not None:
        with plan.request.placing_errors():
            if unknown := next((model for model in models if model not in known), None):
                raise InputError(
                    f'max_cost needs the price of "{unknown}", which litellm does not list. Give it in dollars per '
                    f'million tokens, or as 0 if it is free: prices."{unknown}" = {{ input = 2, output = 8 }}'
                )
            if any(map(any, known.values())) and not plan.tasks.catalog.tapped:
                raise InputError("max_cost cannot be kept, since this harness calls the models itself. Leave it out.")
    return Prices(known, leg.max_cost)


def retirement_warnings(plan: LegPlan, today: datetime.date) -> Iterator[str]:
    for model in _paid_models(plan):
        if (day := retirement(model)) and day - today <= _NOTICE:
            yield (
                f"{model} {'was retired' if day <= today else 'will be retired'} on {day}, as litellm lists it. "
                "Choose another model, and expect other scores: they depend on the user simulator and the judge too."
            )
