"""A pair of the throughput suite."""

from pytest_abgate.diagnose.pairs import Cause, Outcome, Pair
from pytest_abgate.records import Episode
from pytest_abgate.stats.speed import Change, change

SLOWER = "lower throughput"


def throughputs(episode: Episode) -> list[float]:
    """Of each repeat. Per GPU where their number is known."""
    return [float(str(each["tput_per_gpu"] or each["total_token_throughput"])) for each in episode.repeats]


def speed_change(baseline: Episode, candidate: Episode, tolerance: float, tests: int) -> Change:
    return change(throughputs(baseline), throughputs(candidate), tolerance, tests)


def diagnose_speed(baseline: Episode, candidate: Episode, tolerance: float, tests: int) -> Pair:
    moved = speed_change(baseline, candidate, tolerance, tests)
    ruling: Outcome = "even" if not moved.real else "won" if moved.share > 0 else "lost"
    spans = [f"{min(each):,.1f} to {max(each):,.1f}" for each in map(throughputs, (baseline, candidate))]
    cause = Cause(SLOWER, detail=f"{moved.share:+.1%}; the repeats gave {spans[0]}, against {spans[1]} tokens a second")
    return Pair(baseline.key, baseline, candidate, cause=cause if ruling == "lost" else None, ruling=ruling)
