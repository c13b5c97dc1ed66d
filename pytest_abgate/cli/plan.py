"""`abgate plan NAME [--from RUN]` says what drop a leg can detect, and what it costs in time and money."""

import argparse
import dataclasses
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import say
from pytest_abgate.errors import InputError, counted
from pytest_abgate.legs.schema import Leg
from pytest_abgate.plan.leg_plan import LegPlan
from pytest_abgate.plan.manifest import describe_run, left_out_families
from pytest_abgate.records import SIMULATORS, Manifest, Party, Role, Usage
from pytest_abgate.report.text import columns, duration
from pytest_abgate.stats.power import WANTED, Difficulty, detectable_drop, power, size_for
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.tap.providers import cost, list_price
from pytest_abgate.verdict.accounting import billed_usage, summed
from pytest_abgate.verdict.decision import scoring_of
from pytest_abgate.verdict.run_records import RunRecords
from pytest_abgate.verdict.scores import conversations_for, points

_USUAL_DROPS = (0.10, 0.05, 0.03)

_TYPICAL_SIMULATOR_DOLLARS = {"gpt-5.2": 0.009}
"""The user simulator's cost for one τ² dialogue, as SMG's nightly has found it."""
_TYPICAL_USAGE: dict[Party, Usage] = {
    "agent": Usage(prompt=76_000, completion=900),
    "user": Usage(prompt=30_000, completion=370),
}
"""The tokens of one τ² dialogue: the mean over the three domains in τ²-bench's published gpt-4.1 results."""


@dataclass(frozen=True)
class Assumptions:
    """The tasks' difficulty and the time of an episode, on which a plan rests.

    The defaults are those of a τ² dialogue with a real model and gpt-5.2 as the user.
    """

    difficulty: Difficulty = field(default_factory=Difficulty)
    seconds: float = 85.0
    source: str = (
        "Difficulty is that of τ²-bench's leaderboard; time and tokens are a τ² dialogue's. Use --from RUN for yours."
    )


def _instead_of_a_plan(manifest: Manifest) -> str | None:
    """What to say in place of a table of sizes, or None where a larger leg would detect more."""
    scoring, pairs = scoring_of(manifest), len(manifest.pairs)
    if scoring in ("speed", "floor", "logprobs"):
        raise InputError("plan is for the paired scores of two arms, and this leg has none.")
    if scoring in ("exact", "recorded", "requests"):
        return f"{pairs} tests. One difference decides."
    if scoring == "shadow":
        needed = conversations_for(manifest.rules.tolerance)
        parity = f"Parity needs {needed:,} distinct conversations." if needed else "Parity needs a tolerance above 0."
        return f"{pairs} episodes, on the baseline alone. One difference decides. {parity}"
    return None


def run_plan(arguments: argparse.Namespace) -> int:
    plan = leg.load(arguments)
    if instead := _instead_of_a_plan(describe_run(plan, plan.tasks.pairs, judged=True)):
        say(f"{plan.leg.name}: {instead}")
        return 0
    this_leg, available = plan.leg, [len(tasks) for tasks in plan.tasks.catalog.tasks.values()]
    earlier = RunRecords.load(RunFolder(Path(arguments.run).expanduser())) if arguments.run else None
    basis = _measured(earlier) if earlier else Assumptions()
    costs = costs_per_pair(plan, earlier)
    sizes = list(Counter(domain for domain, _ in plan.tasks.by_key).values())
    difficulty = dataclasses.replace(basis.difficulty, pooled=plan.suite.pools_domains)
    smallest = detectable_drop(sizes, this_leg.trials, this_leg.tolerance, difficulty)
    time, *dollars = _time_and_costs(this_leg, sizes, this_leg.trials, basis, costs)
    priced = "".join(f"; {title} {amount}" for title, amount in zip(costs, dollars, strict=True))
    size = f"{sum(sizes)} tasks, {counted(this_leg.trials, 'trial')}"
    say(f"{this_leg.name}: {size}; about {time} after start-up{priced}.")
    seen = f"a drop in pass^1 of {points(smallest)} points or more" if smallest else "no drop of any size"
    say(f"By its scores, it detects {seen} on {WANTED:.0%} of nights. Faults on the wire often show far sooner.")
    rows = [["drop", "seen now", "tasks per domain", "trials", "pairs", "time", *costs]]
    for drop in arguments.drop or _USUAL_DROPS:
        chance = power(sizes, this_leg.trials, drop, this_leg.tolerance, difficulty)
        row = [f"{points(drop)} points", f"{chance:.0%}"]
        if design := size_for(drop, available, this_leg.trials, this_leg.tolerance, difficulty):
            cap, trials = design
            needed = [min(size, cap) for size in available]
            tasks = "all" if cap == max(available) else str(cap)
            row += [tasks, str(trials), str(sum(needed) * trials)]
            row += _time_and_costs(this_leg, needed, trials, basis, costs)
        else:
            row += ["out of reach", "-", "-", "-", *("-" for _ in costs)]
        rows.append(row)
    each = f"{basis.seconds:.0f} s an episode, pass^1 {points(basis.difficulty.mean)}"
    left_out = left_out_families(plan, plan.tasks.catalog.tasks)
    for line in ("", *columns(rows), "", f"{basis.source} ({each})", *left_out):
        say(line)
    return 0


def _time_and_costs(
    this_leg: Leg, sizes: Sequence[int], trials: int, basis: Assumptions, costs: Mapping[str, float | None]
) -> list[str]:
    """The time that a leg of this size takes, and then each party's cost."""
    pairs = sum(sizes) * trials
    seconds = max(pairs / this_leg.concurrency, 1) * basis.seconds * (2 if this_leg.mode == "sequential" else 1)
    return [duration(seconds), *("unknown" if each is None else f"${pairs * each:.2f}" for each in costs.values())]


def _measured(records: RunRecords) -> Assumptions:
    """Take the basis of a plan from an earlier run's scored episodes."""
    episodes = [episode for episode in records.episodes.values() if episode.reward is not None]
    if not episodes:
        raise InputError("that run has no scored episode to plan from.")
    difficulty = Difficulty.of([rewards for keys in records.trials().values() if (rewards := records.rewards(keys))])
    source = f"From {len(episodes)} episodes of {records.manifest.leg}"
    source += "." if difficulty else "; too few or too even to show difficulty, which is the leaderboard's."
    if records.manifest.scripted:
        source += " That run used the scripted model: no real model was scored."
    return Assumptions(difficulty or Difficulty(), statistics.fmean(episode.seconds for episode in episodes), source)


def costs_per_pair(plan: LegPlan, earlier: RunRecords | None) -> dict[str, float | None]:
    """The dollars for each party, by its column's title, or None where its tokens or its price are unknown.

    Only the parties that someone pays for are priced.
    """
    called = plan.tasks.parties
    paid = [party for party in SIMULATORS if party in called and plan.scripting.simulators[party]]
    costs: dict[str, float | None] = {}
    if paid:
        costs["simulator cost"] = _measured_simulators(plan, paid, earlier) if earlier else _typical_simulator(plan)
    for role, arm in plan.leg.arms.items():
        if not _is_priced(plan, role):
            continue
        if earlier:
            costs[f"{arm.name} cost"] = _measured_arm(plan, role, earlier)
        else:
            # Nothing is known of the tokens of a suite without dialogues, or of a router's mix of models.
            is_typical = "user" in called and not plan.arms[role].kind.stats_paths
            costs[f"{arm.name} cost"] = cost(_TYPICAL_USAGE["agent"], _price(plan, arm.model)) if is_typical else None
    return costs


def _price(plan: LegPlan, model: str) -> tuple[float, float] | None:
    given = plan.leg.prices.get(model)
    return (given.input, given.output) if given else list_price(model)


def _is_priced(plan: LegPlan, role: Role) -> bool:
    """Whether the arm costs dollars for each token. A list price says nothing of a model on the user's own GPUs."""
    kind, model = plan.arms[role].kind, plan.leg.arm(role).model
    if plan.arms[role].backend == "scripted":
        return False
    return bool(kind.stats_paths or model in plan.leg.prices or (kind.hosted and list_price(model)))


def _typical_simulator(plan: LegPlan) -> float | None:
    user = plan.scripting.simulators["user"]
    if user is None or not any("user" in task.parties for task in plan.tasks.by_key.values()):
        return None
    typical = None if user.model in plan.leg.prices else _TYPICAL_SIMULATOR_DOLLARS.get(user.model)
    dollars = typical or cost(_TYPICAL_USAGE["user"], _price(plan, user.model))
    return None if dollars is None else dollars * len(plan.roles)


def _measured_simulators(plan: LegPlan, parties: Sequence[Party], earlier: RunRecords) -> float | None:
    episodes = list(earlier.episodes.values())
    usages = []
    for party in parties:
        usage = summed([getattr(episode, party) for episode in episodes])
        if usage.calls:
            usages.append((getattr(plan.leg, party).model, usage))
    dollars = _total(plan, usages)
    return None if dollars is None else dollars / len(episodes) * len(plan.roles)


def _measured_arm(plan: LegPlan, role: Role, earlier: RunRecords) -> float | None:
    episodes = sum(episode.arm == role for episode in earlier.episodes.values())
    if not episodes or earlier.manifest.arm(role).routes != bool(plan.arms[role].kind.stats_paths):
        return None
    usages = billed_usage(earlier, role)
    if not earlier.manifest.arm(role).routes:
        usages = [(plan.leg.arm(role).model, usage) for _, usage in usages]
    dollars = _total(plan, usages)
    return None if dollars is None else dollars / episodes


def _total(plan: LegPlan, usages: Sequence[tuple[str, Usage]]) -> float | None:
    """Return the dollars for these models' tokens, or None if there are none or any cost is unknown."""
    costs = [cost(usage, _price(plan, model)) for model, usage in usages]
    if not costs or None in costs:
        return None
    return sum(dollars for dollars in costs if dollars)
