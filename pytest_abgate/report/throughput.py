"""The figures, the verdict and the table of the throughput suite."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pytest_abgate.diagnose.pairs import Pair
from pytest_abgate.diagnose.speed import speed_change
from pytest_abgate.records import Episode, Manifest, Role
from pytest_abgate.report.summary import Level, Summary, VerdictSummary
from pytest_abgate.stats.verdict import State

_COLUMNS = {
    "tput_per_gpu": ("tokens/s per GPU", 1),
    "total_token_throughput": ("tokens/s", 1),
    "median_ttft": ("TTFT ms", 1000),
    "median_tpot": ("TPOT ms", 1000),
    "median_intvty": ("tokens/s per user", 1),
}


def _medians(episode: Episode | None) -> dict[str, Any] | None:
    if episode is None or episode.reward is None:
        return None
    columns: dict[str, list[Any]] = {key: [each.get(key) for each in episode.repeats] for key in episode.repeats[0]}
    return {
        key: statistics.median(values) if all(type(value) in (int, float) for value in values) else values[0]
        for key, values in columns.items()
    }


def levels(pairs: Sequence[Pair], manifest: Manifest) -> Iterator[Level]:
    for pair in pairs:
        moved = None
        if pair.baseline and pair.candidate and pair.outcome != "unscored":
            moved = speed_change(pair.baseline, pair.candidate, manifest.rules.tolerance, len(manifest.whole))
        yield Level(
            conc=int(pair.key.task.removeprefix("conc")),
            baseline=_medians(pair.baseline),
            candidate=_medians(pair.candidate),
            change=moved.share if moved else None,
            p=moved.p if moved else None,
            outcome=pair.outcome,
        )


def peak(summary: Summary, role: Role) -> float | None:
    """The arm's best throughput per GPU."""
    points = [getattr(level, role) or {} for level in summary.throughput or ()]
    return max(filter(None, (point.get("tput_per_gpu") for point in points)), default=None)


def speed_verdict(
    pairs: Sequence[Pair], all_levels: Sequence[Level], tolerance: float, gaps: Sequence[str]
) -> VerdictSummary:
    falls = [f"{pair.key}: throughput {pair.cause.detail}" for pair in pairs if pair.cause]
    doubtful = [
        f"concurrency {each.conc} is {-each.change:.1%} lower, which is within the noise of its repeats"
        for each in all_levels
        if each.outcome == "even" and each.change is not None and -each.change > tolerance
    ]
    state: State = "incomplete" if gaps else "regression" if falls else "inconclusive"
    calm = "no regression found; no concurrency is slower beyond the tolerance and the spread of its repeats"
    if any(each.p is None for each in all_levels):
        calm = "no regression found; with one repeat, a drop cannot be told from noise"
    return VerdictSummary(state=state, reasons=(*gaps, *falls) or (calm,), findings=tuple(doubtful))


def table(summary: Summary) -> list[list[str]]:
    points = [point for level in summary.throughput or () for point in (level.baseline, level.candidate) if point]
    per_gpu = all(point["tput_per_gpu"] for point in points)
    keys = [key for key in _COLUMNS if key != ("total_token_throughput" if per_gpu else "tput_per_gpu")]
    rows = [["concurrency", "arm", *(_COLUMNS[key][0] for key in keys), "change"]]
    for level in summary.throughput or ():
        for number, (role, arm) in enumerate(summary.arms.items()):
            change = f"{level.change:+.1%}" if number and level.change is not None else ""
            rows.append(
                [str(level.conc) * (not number), arm.name, *(_cell(getattr(level, role), key) for key in keys), change]
            )
    return rows


def _cell(point: Mapping[str, Any] | None, key: str) -> str:
    return "unknown" if not point or point.get(key) is None else f"{point[key] * _COLUMNS[key][1]:,.1f}"
