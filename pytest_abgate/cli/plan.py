"""`abgate plan NAME [--from RUN]` says what drop a leg can detect, and what detecting a given drop would cost."""

import argparse
import dataclasses
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pytest_abgate.cli import leg
from pytest_abgate.cli.output import say
from pytest_abgate.cli.plan_costs import costs_per_pair
from pytest_abgate.errors import InputError
from pytest_abgate.legs.schema import Leg
from pytest_abgate.records import Manifest
from pytest_abgate.report.text import columns, duration
from pytest_abgate.resolve.manifest import describe_run, left_out_families
from pytest_abgate.results.records import RunRecords
from pytest_abgate.stats.power import WANTED, Difficulty, detectable_drop, power, size_for
from pytest_abgate.stats.verdict import conversations_for, points
from pytest_abgate.store.folder import RunFolder
from pytest_abgate.verdict.decision import scoring_of

_USUAL_DROPS = (0.10, 0.05, 0.03)


@dataclass(frozen=True)
class Basis:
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
    if scoring in ("speed", "floor"):
        raise InputError("plan is for the paired scores of two arms, and this leg has none.")
    if scoring in ("exact", "recorded"):
        return f"{pairs} tests. One difference decides, and it needs no GPU or simulator."
    if scoring == "shadow":
        needed = conversations_for(manifest.rules.tolerance)
        parity = f"Parity needs {needed:,} distinct conversations." if needed else "Parity needs a tolerance above 0."
        return f"{pairs} episodes, on the baseline alone. One difference decides. {parity}"
    return None


def run(arguments: argparse.Namespace) -> int:
    resolved = leg.load(arguments)
    if instead := _instead_of_a_plan(describe_run(resolved, resolved.tasks.pairs, judged=True)):
        say(f"{resolved.leg.name}: {instead}")
        return 0
    this_leg, available = resolved.leg, [len(tasks) for tasks in resolved.tasks.catalog.tasks.values()]
    earlier = RunRecords.load(RunFolder(Path(arguments.run).expanduser())) if arguments.run else None
    basis = _measured(earlier) if earlier else Basis()
    costs = costs_per_pair(resolved, earlier)
    sizes = list(Counter(domain for domain, _ in resolved.tasks.by_key).values())
    difficulty = dataclasses.replace(basis.difficulty, pooled=resolved.suite.pools_domains)
    smallest = detectable_drop(sizes, this_leg.trials, this_leg.tolerance, difficulty)
    time, *dollars = _time_and_costs(this_leg, sizes, this_leg.trials, basis, costs)
    priced = "".join(f"; {title} {amount}" for title, amount in zip(costs, dollars, strict=True))
    say(f"{this_leg.name}: {sum(sizes)} tasks, {this_leg.trials} trial(s); about {time} after start-up{priced}.")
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
    left_out = left_out_families(resolved, resolved.tasks.catalog.tasks)
    for line in ("", *columns(rows), "", f"{basis.source} ({each})", *left_out):
        say(line)
    return 0


def _time_and_costs(
    this_leg: Leg, sizes: Sequence[int], trials: int, basis: Basis, costs: Mapping[str, float | None]
) -> list[str]:
    """The time that a leg of this size takes, and then each party's cost."""
    pairs = sum(sizes) * trials
    seconds = max(pairs / this_leg.concurrency, 1) * basis.seconds * (2 if this_leg.mode == "sequential" else 1)
    return [duration(seconds), *("unknown" if each is None else f"${pairs * each:.2f}" for each in costs.values())]


def _measured(records: RunRecords) -> Basis:
    """Take the basis of a plan from an earlier run's scored episodes."""
    episodes = [episode for episode in records.episodes.values() if episode.reward is not None]
    if not episodes:
        raise InputError("that run has no scored episode to plan from.")
    difficulty = Difficulty.of([rewards for keys in records.trials().values() if (rewards := records.rewards(keys))])
    source = f"From {len(episodes)} episodes of {records.manifest.leg}"
    source += "." if difficulty else "; too few or too even to show difficulty, which is the leaderboard's."
    if records.manifest.scripted:
        source += " That run used the scripted model: no real model was scored."
    return Basis(difficulty or Difficulty(), statistics.fmean(episode.seconds for episode in episodes), source)
