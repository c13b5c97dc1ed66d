"""Judges the throughput suite: the rate of output tokens, the length of the replies, and both latencies."""

import dataclasses
import math
import statistics
from typing import Any, NamedTuple

from pytest_abgate.errors import InputError
from pytest_abgate.records import ROLES, Episode, Manifest
from pytest_abgate.stats.significance import SpeedChange, speed_change
from pytest_abgate.verdict.pairs import Cause, Outcome, Pair
from pytest_abgate.verdict.summary import Level

THROUGHPUT, LENGTH = "lower throughput", "shorter replies"
_LATENCIES = {"a slower first token": "median_ttft", "slower tokens": "median_tpot"}


_IN_WORDS = {
    THROUGHPUT: " is {} slower",
    LENGTH: "'s replies are {} shorter",
    "a slower first token": "'s first token is {} slower",
    "slower tokens": "'s later tokens are {} slower",
}


class Measure(NamedTuple):
    """One figure of both arms' repeats, named as the cause of a loss would be."""

    name: str
    baseline: list[float]
    candidate: list[float]
    change: SpeedChange

    @property
    def is_worse(self) -> bool:
        return self.change.real and (self.change.share > 0) == (self.name in _LATENCIES)


def measures(baseline: Episode, candidate: Episode, manifest: Manifest) -> list[Measure]:
    """Compare two arms at one concurrency. Throughput comes first, and has half of the chance of a false alarm."""
    if len({each.repeats[0]["tput_per_gpu"] is None for each in (baseline, candidate)}) > 1:
        raise InputError("the GPUs of only one arm are known, so throughput per GPU does not compare.")
    rules, levels, both = manifest.rules, len(manifest.whole), (baseline, candidate)
    lengths = [_reply_lengths(each) for each in both]
    # Input tokens would make an arm that stops early look faster. They do no harm where the replies are equally long.
    is_as_long = all(math.isclose(*each, rel_tol=1e-3) for each in zip(*lengths, strict=False))
    first, second = (throughputs(each, of_output=not is_as_long) for each in both)
    found = [Measure(THROUGHPUT, first, second, speed_change(first, second, rules.tolerance, 2 * levels))]
    if not is_as_long:
        found.append(
            Measure(LENGTH, lengths[0], lengths[1], speed_change(lengths[0], lengths[1], rules.tolerance, 8 * levels))
        )
    for name, key in _LATENCIES.items():
        first, second = (_figures(each, key) for each in both)
        if first and second:
            found.append(Measure(name, first, second, speed_change(first, second, rules.latency_tolerance, 6 * levels)))
    return found


def judged(pair: Pair, manifest: Manifest) -> Pair:
    assert pair.baseline is not None
    assert pair.candidate is not None
    throughput, *others = measures(pair.baseline, pair.candidate, manifest)
    if worse := next((each for each in (throughput, *others) if each.is_worse), None):
        return dataclasses.replace(pair, ruling="lost", cause=Cause(worse.name, detail=describe(worse, manifest)))
    outcome: Outcome = "won" if throughput.change.real else "even"
    return dataclasses.replace(pair, ruling=outcome)


def describe(measure: Measure, manifest: Manifest) -> str:
    """Say how the candidate is worse, with each arm's range over its repeats."""
    units = {THROUGHPUT: ("tokens a second", 1), LENGTH: ("tokens a reply", 1)}
    unit, scale = units.get(measure.name, ("ms", 1000))
    names = [manifest.arm(role).name for role in ROLES]
    ranges = [f"{min(each) * scale:,.1f} to {max(each) * scale:,.1f}" for each in (measure.baseline, measure.candidate)]
    how = _IN_WORDS[measure.name].format(f"{abs(measure.change.share):.1%}")
    return f"{names[1]}{how}: {ranges[1]} {unit}, against {ranges[0]} on {names[0]}"


def concurrency_of(pair: Pair) -> int:
    return int(pair.key.task.removeprefix("conc"))


def level_of(pair: Pair, manifest: Manifest) -> Level:
    moved = None
    if pair.baseline and pair.candidate and pair.outcome != "unscored":
        moved = measures(pair.baseline, pair.candidate, manifest)[0].change
    return Level(
        conc=concurrency_of(pair),
        baseline=_medians(pair.baseline),
        candidate=_medians(pair.candidate),
        change=moved.share if moved else None,
        p=moved.p if moved else None,
        outcome=pair.outcome,
    )


def throughputs(episode: Episode, *, of_output: bool = False) -> list[float]:
    """The throughput of each repeat, per GPU where their number is known."""
    if of_output:
        return _figures(episode, "output_tput_per_gpu") or _figures(episode, "output_throughput")
    return _figures(episode, "tput_per_gpu") or _figures(episode, "total_token_throughput")


def _figures(episode: Episode, key: str) -> list[float]:
    return [float(figure) for each in episode.repeats if isinstance(figure := each.get(key), int | float)]


def _reply_lengths(episode: Episode) -> list[float]:
    rates = zip(_figures(episode, "output_throughput"), _figures(episode, "request_throughput"), strict=False)
    return [tokens / requests for tokens, requests in rates]


def _medians(episode: Episode | None) -> dict[str, Any] | None:
    if episode is None or episode.reward is None:
        return None
    columns: dict[str, list[Any]] = {key: [each.get(key) for each in episode.repeats] for key in episode.repeats[0]}
    return {
        key: statistics.median(values) if all(type(value) in (int, float) for value in values) else values[0]
        for key, values in columns.items()
    }
