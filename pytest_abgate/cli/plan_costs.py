"""What one pair of a leg is expected to cost, for `abgate plan`. Only parties that someone pays for are priced."""

from collections.abc import Sequence

from pytest_abgate.records import Party, Role, Usage
from pytest_abgate.report.accounting import billed_usage, summed
from pytest_abgate.run import launches
from pytest_abgate.run.results import Results
from pytest_abgate.run.setup import Setup
from pytest_abgate.run.simulators import NAMES
from pytest_abgate.tap.providers import cost, list_price

_TYPICAL_SIMULATOR_DOLLARS = {"gpt-5.2": 0.009}
"""For one τ² dialogue, as SMG's nightly has found."""
_TYPICAL_USAGE: dict[Party, Usage] = {
    "agent": Usage(prompt=76_000, completion=900),
    "user": Usage(prompt=30_000, completion=370),
}
"""For one τ² dialogue: the mean over its three domains in τ²-bench's published gpt-4.1 results."""


def costs_per_pair(setup: Setup, earlier: Results | None) -> dict[str, float | None]:
    """The dollars for each party, by its column's title, or None where its tokens or its price are unknown."""
    called = {party for task in setup.tasks.values() for party in task.parties}
    paid = [party for party in NAMES if party in called and setup.simulator(party)]
    costs: dict[str, float | None] = {}
    if paid:
        costs["simulator cost"] = _measured_simulators(setup, paid, earlier) if earlier else _typical_simulator(setup)
    for role, arm in setup.leg.arms.items():
        if not _is_priced(setup, role):
            continue
        if earlier:
            costs[f"{arm.name} cost"] = _measured_arm(setup, role, earlier)
        else:
            # Nothing is known of the tokens of a suite without dialogues, or of a router's mix of models.
            is_typical = "user" in called and not setup.kinds[role].meter_paths
            costs[f"{arm.name} cost"] = cost(_TYPICAL_USAGE["agent"], _price(setup, arm.model)) if is_typical else None
    return costs


def _price(setup: Setup, model: str) -> tuple[float, float] | None:
    given = setup.leg.prices.get(model)
    return (given.input, given.output) if given else list_price(model)


def _is_priced(setup: Setup, role: Role) -> bool:
    """Whether the arm costs dollars for each token. A list price says nothing of a model on the user's own GPUs."""
    kind, model = setup.kinds[role], setup.leg.arm(role).model
    if launches.is_scripted(setup, role):
        return False
    return bool(kind.meter_paths or model in setup.leg.prices or (kind.hosted and list_price(model)))


def _typical_simulator(setup: Setup) -> float | None:
    user = setup.simulator("user")
    if user is None or not any("user" in task.parties for task in setup.tasks.values()):
        return None
    typical = None if user.model in setup.leg.prices else _TYPICAL_SIMULATOR_DOLLARS.get(user.model)
    dollars = typical or cost(_TYPICAL_USAGE["user"], _price(setup, user.model))
    return None if dollars is None else dollars * len(setup.roles)


def _measured_simulators(setup: Setup, parties: Sequence[Party], earlier: Results) -> float | None:
    episodes = list(earlier.episodes.values())
    usages = [
        (getattr(setup.leg, party).model, summed([getattr(each, party) for each in episodes])) for party in parties
    ]
    dollars = _total(setup, [(model, usage) for model, usage in usages if usage.calls])
    return None if dollars is None else dollars / len(episodes) * len(setup.roles)


def _measured_arm(setup: Setup, role: Role, earlier: Results) -> float | None:
    episodes = sum(episode.arm == role for episode in earlier.episodes.values())
    if not episodes or earlier.manifest.arm(role).routes != bool(setup.kinds[role].meter_paths):
        return None
    usages = billed_usage(earlier, role)
    if not earlier.manifest.arm(role).routes:
        usages = [(setup.leg.arm(role).model, usage) for _, usage in usages]
    dollars = _total(setup, usages)
    return None if dollars is None else dollars / episodes


def _total(setup: Setup, usages: Sequence[tuple[str, Usage]]) -> float | None:
    costs = [cost(usage, _price(setup, model)) for model, usage in usages]
    return sum(filter(None, costs)) if costs and None not in costs else None
