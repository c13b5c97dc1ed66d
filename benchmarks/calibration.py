"""Measures how often the verdict is right, on simulated nights of 3 domains, 30 tasks and 2 trials.

    python -m benchmarks.calibration

task-difficulty.json has a Beta distribution of task difficulty for each domain of 11 runs. We fitted them to the
four-trial submissions to the τ²-bench leaderboard (sierra-research/tau2-bench at a2c02472, MIT). Each night takes
one run at random. The verdict comes from the functions that a real run uses.
"""

import argparse
import json
import statistics
import time
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import wire_noise
from pytest_abgate import compare
from pytest_abgate.stats.scores import EarlyStop, TaskRewards, score
from pytest_abgate.stats.significance import excess_faults
from pytest_abgate.verdict.scores import decide_by_scores

TASKS, TRIALS, CALLS, TOLERANCE = 30, 2, 1000, 0.02
Betas = Sequence[Mapping[str, tuple[float, float]]]
Rates = Mapping[str, float]
NATURAL: Rates = {"schema_mismatch": 0.01, "markup_in_content": 0.01, "empty_reply": 0.01}


@dataclass(frozen=True)
class Case:
    name: str
    drop: float = 0.0
    copies: bool = False
    stop_early: bool = False
    shared_faults: Rates | None = None
    """Per call, on both arms."""
    extra_faults: Rates | None = None
    resets: tuple[float, float] = (0.0, 0.0)
    """The share of its connections that the baseline drops, and that the candidate does."""
    outage: bool = False
    unrepeating: tuple[bool, bool] = (False, False)


CASES = (
    Case("Identical arms"),
    Case("Identical, trials that are copies", copies=True),
    Case("Identical, 3% of calls faulty on both", shared_faults=NATURAL),
    Case("Identical, with `stop_early`", stop_early=True),
    Case("Identical, all three at once", copies=True, shared_faults=NATURAL, stop_early=True),
    Case("pass^1 lower by 10 points", drop=0.10),
    Case("pass^1 lower by 10 points, trials that are copies", drop=0.10, copies=True),
    Case("pass^1 lower by 5 points", drop=0.05),
    Case("2% of calls faulty, clean baseline", extra_faults={"schema_mismatch": 0.02}),
    Case("2% more of a new fault, 3% on both", shared_faults=NATURAL, extra_faults={"call_in_reasoning": 0.02}),
    Case("2% more of a fault that both have", shared_faults=NATURAL, extra_faults={"schema_mismatch": 0.02}),
    Case("Candidate scores 0, with `stop_early`", drop=1.0, stop_early=True),
    Case("Equal, and neither arm repeats itself", unrepeating=(True, True)),
    Case("Equal, and only the candidate does not repeat itself", unrepeating=(False, True)),
    Case("Equal, both dropping 2% of connections", resets=(0.02, 0.02)),
    Case("Equal, with one 5 s outage of the candidate", outage=True),
    Case(
        "Equal, with all of that noise at once",
        shared_faults=NATURAL,
        stop_early=True,
        resets=(0.02, 0.02),
        outage=True,
        unrepeating=(False, True),
    ),
    Case("Candidate drops 2% of connections, clean baseline", resets=(0.0, 0.02)),
)


@dataclass(frozen=True)
class Outcome:
    regressions: float
    bare_rule: float
    stops: list[int | None]


def rewards(case: Case, betas: Betas, draws: np.random.Generator) -> dict[str, list[TaskRewards]]:
    published = betas[draws.integers(len(betas))]
    chances = np.array([draws.beta(*beta, TASKS) for beta in published.values()])
    mean = statistics.fmean(a / (a + b) for a, b in published.values())
    sides = [
        np.broadcast_to(
            draws.random((*each.shape, 1 if case.copies else TRIALS)) < each[..., None], (*each.shape, TRIALS)
        )
        .astype(float)
        .tolist()
        for each in (chances, chances * max(1 - case.drop / mean, 0))
    ]
    return {domain: list(map(TaskRewards, *both)) for domain, *both in zip(published, *sides, strict=True)}


def faults(case: Case, tasks: int, draws: np.random.Generator) -> list[dict[str, Counter[Hashable]]]:
    """Tasks differ in length, and the faults that a model makes by itself cluster in some of them."""
    calls = draws.multinomial(CALLS, draws.dirichlet(np.full(tasks, 3.0)))
    sides: list[dict[str, Counter[Hashable]]] = [{}, {}]
    for name, rate in (case.shared_faults or {}).items():
        proneness = np.minimum(rate * draws.gamma(0.5, 2, tasks), 1)
        for side in sides:
            side[name] = Counter(dict(enumerate(draws.binomial(calls, proneness).tolist())))
    for name, rate in (case.extra_faults or {}).items():
        sides[1].setdefault(name, Counter()).update(dict(enumerate(draws.binomial(calls, rate).tolist())))
    for side, rate, outage, unrepeating in zip(sides, case.resets, (False, case.outage), case.unrepeating, strict=True):
        if rate or outage:
            side["connection_error"] = wire_noise.connection_errors(calls, rate, draws, outage=outage)
        if unrepeating:
            side["stream_mismatch"] = wire_noise.stream_mismatches(tasks, draws)
    return sides


def stops_after(tasks: list[TaskRewards]) -> int | None:
    test = EarlyStop(TOLERANCE)
    return next((count for count, task in enumerate(tasks, start=1) if test.add(task)), None)


def measure(case: Case, betas: Betas, nights: int, seed: int = 0) -> Outcome:
    draws = np.random.default_rng([seed, CASES.index(case)])
    verdicts, stops = [], []
    for _ in range(nights):
        domains = rewards(case, betas, draws)
        tasks = [task for each in domains.values() for task in each]
        stops.append(stops_after(tasks) if case.stop_early else None)
        excess = excess_faults(*faults(case, len(tasks), draws))
        verdicts.append(decide_by_scores(score(domains, TRIALS), TOLERANCE, faults=excess, stopped_after=stops[-1]))
    regressions = statistics.fmean(verdict.state == "regression" for verdict in verdicts)
    return Outcome(regressions, statistics.fmean(bool(verdict.bare_rule) for verdict in verdicts), stops)


def seconds_per_verdict(tasks: int, *, binary: bool) -> float:
    draws = np.random.default_rng(0)
    values = draws.random((2, 3, tasks // 3 + bool(tasks % 3), TRIALS))
    sides = [
        {str(domain): dict(enumerate(rows)) for domain, rows in enumerate(side)}
        for side in ((values < 0.8).astype(float) if binary else values).tolist()
    ]
    timings = []
    for _ in range(3):
        started = time.perf_counter()
        compare(*sides)
        timings.append(time.perf_counter() - started)
    return statistics.median(timings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("difficulty", type=Path, nargs="?", default=Path(__file__).with_name("task-difficulty.json"))
    parser.add_argument("--nights", type=int, default=2000)
    arguments = parser.parse_args()
    published = json.loads(arguments.difficulty.read_text())
    betas = [{domain: tuple(each["beta"]) for domain, each in run.items()} for run in published.values()]
    print("| Case | Called a regression | By the bare rule |\n|---|--:|--:|")
    stops: list[int] = []
    for case in CASES:
        outcome = measure(case, betas, arguments.nights)
        print(f"| {case.name} | {outcome.regressions:.1%} | {outcome.bare_rule:.1%} |", flush=True)
        if case.drop == 1:
            stops = sorted(stop or TASKS * 3 for stop in outcome.stops)
    within = statistics.fmean(stop <= 25 for stop in stops)
    print(f"\nA candidate that scores 0 stops after {stops[len(stops) // 2]} tasks at the median, {stops[-1]} at most;")
    print(f"within 25 tasks on {within:.2%} of nights.")
    for tasks, binary in ((90, True), (50_000, True), (50_000, False)):
        kind = "0 or 1" if binary else "any value"
        print(
            f"One verdict on {tasks:,} tasks, rewards {kind}: {seconds_per_verdict(tasks, binary=binary) * 1000:.0f} ms"
        )


if __name__ == "__main__":
    main()
