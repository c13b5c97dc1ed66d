"""What one pair of a leg is expected to cost, for `abgate plan`. Only parties that someone pays for are priced."""

from collections.abc import Sequence

from pytest_abgate.records import SIMULATORS, Party, Role, Usage
from pytest_abgate.resolve.leg import ResolvedLeg
from pytest_abgate.results.accounting import billed_usage, summed
from pytest_abgate.results.records import RunRecords
from pytest_abgate.tap.providers import cost, list_price

_TYPICAL_SIMULATOR_DOLLARS = {"gpt-5.2": 0.009}
"""The user simulator's cost for one τ² dialogue, as SMG's nightly has found it."""
_TYPICAL_USAGE: dict[Party, Usage] = {
    "agent": Usage(prompt=76_000, completion=900),
    "user": Usage(prompt=30_000, completion=370),
}
"""The tokens of one τ² dialogue: the mean over the three domains in τ²-bench's published gpt-4.1 results."""


def costs_per_pair(resolved: ResolvedLeg, earlier: RunRecords | None) -> dict[str, float | None]:
    """The dollars for each party, by its column's title, or None where its tokens or its price are unknown."""
    called = resolved.tasks.parties
    paid = [party for party in SIMULATORS if party in called and resolved.scripting.simulators[party]]
    costs: dict[str, float | None] = {}
    if paid:
        costs["simulator cost"] = (
            _measured_simulators(resolved, paid, earlier) if earlier else _typical_simulator(resolved)
        )
    for role, arm in resolved.leg.arms.items():
        if not _is_priced(resolved, role):
            continue
        if earlier:
            costs[f"{arm.name} cost"] = _measured_arm(resolved, role, earlier)
        else:
            # Nothing is known of the tokens of a suite without dialogues, or of a router's mix of models.
            is_typical = "user" in called and not resolved.plans[role].kind.stats_paths
            costs[f"{arm.name} cost"] = (
                cost(_TYPICAL_USAGE["agent"], _price(resolved, arm.model)) if is_typical else None
            )
    return costs


def _price(resolved: ResolvedLeg, model: str) -> tuple[float, float] | None:
    given = resolved.leg.prices.get(model)
    return (given.input, given.output) if given else list_price(model)


def _is_priced(resolved: ResolvedLeg, role: Role) -> bool:
    """Whether the arm costs dollars for each token. A list price says nothing of a model on the user's own GPUs."""
    kind, model = resolved.plans[role].kind, resolved.leg.arm(role).model
    if resolved.plans[role].backend == "scripted":
        return False
    return bool(kind.stats_paths or model in resolved.leg.prices or (kind.hosted and list_price(model)))


def _typical_simulator(resolved: ResolvedLeg) -> float | None:
    user = resolved.scripting.simulators["user"]
    if user is None or not any("user" in task.parties for task in resolved.tasks.by_key.values()):
        return None
    typical = None if user.model in resolved.leg.prices else _TYPICAL_SIMULATOR_DOLLARS.get(user.model)
    dollars = typical or cost(_TYPICAL_USAGE["user"], _price(resolved, user.model))
    return None if dollars is None else dollars * len(resolved.roles)


def _measured_simulators(resolved: ResolvedLeg, parties: Sequence[Party], earlier: RunRecords) -> float | None:
    episodes = list(earlier.episodes.values())
    usages = []
    for party in parties:
        usage = summed([getattr(episode, party) for episode in episodes])
        if usage.calls:
            usages.append((getattr(resolved.leg, party).model, usage))
    dollars = _total(resolved, usages)
    return None if dollars is None else dollars / len(episodes) * len(resolved.roles)


def _measured_arm(resolved: ResolvedLeg, role: Role, earlier: RunRecords) -> float | None:
    episodes = sum(episode.arm == role for episode in earlier.episodes.values())
    if not episodes or earlier.manifest.arm(role).routes != bool(resolved.plans[role].kind.stats_paths):
        return None
    usages = billed_usage(earlier, role)
    if not earlier.manifest.arm(role).routes:
        usages = [(resolved.leg.arm(role).model, usage) for _, usage in usages]
    dollars = _total(resolved, usages)
    return None if dollars is None else dollars / episodes


def _total(resolved: ResolvedLeg, usages: Sequence[tuple[str, Usage]]) -> float | None:
    """Return the dollars for these models' tokens, or None if there are none or any cost is unknown."""
    costs = [cost(usage, _price(resolved, model)) for model, usage in usages]
    if not costs or None in costs:
        return None
    return sum(dollars for dollars in costs if dollars)
