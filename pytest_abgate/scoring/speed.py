"""The figures, the verdict and the table of the throughput suite."""

import statistics
from collections.abc import Mapping
from typing import Any

from pytest_abgate.diagnose.pairs import Cause, Outcome, Pair
from pytest_abgate.errors import InputError
from pytest_abgate.records import Episode, Manifest
from pytest_abgate.scoring.floor import lone_verdict
from pytest_abgate.scoring.protocol import Details, Evidence, Scoring, Table, TurnsOf
from pytest_abgate.stats.figures import Domains
from pytest_abgate.stats.scores import Comparison
from pytest_abgate.stats.speed import Change, change
from pytest_abgate.stats.verdict import State
from pytest_abgate.summary import Level, Summary, VerdictSummary

_SLOWER = "lower throughput"
_COLUMNS = {
    "tput_per_gpu": ("tokens/s per GPU", 1),
    "total_token_throughput": ("tokens/s", 1),
    "median_ttft": ("TTFT ms", 1000),
    "median_tpot": ("TPOT ms", 1000),
    "median_intvty": ("tokens/s per user", 1),
}


class Speed(Scoring):
    """The scoring of throughputs, where a drop counts only if it is beyond the spread of the repeats."""

    name = "speed"
    shows_spending = shows_faults = shows_differences = False
    across_runs = "The two runs did not take turns on one host, so a difference between hosts or days looks real."

    @staticmethod
    def applies_to(manifest: Manifest) -> bool:
        return manifest.rules.speed

    def judge(self, baseline: Episode | None, candidate: Episode, turns_of: TurnsOf) -> Pair:
        if baseline is None:
            return super().judge(None, candidate, turns_of)
        moved = self._change(baseline, candidate)
        outcome: Outcome = "even"
        if moved.real:
            outcome = "won" if moved.share > 0 else "lost"
        before, after = (f"{min(each):,.1f} to {max(each):,.1f}" for each in map(_throughputs, (baseline, candidate)))
        cause = Cause(_SLOWER, detail=f"{moved.share:+.1%}; the repeats gave {before}, against {after} tokens a second")
        return Pair(baseline.key, baseline, candidate, cause=cause if outcome == "lost" else None, ruling=outcome)

    def _change(self, baseline: Episode, candidate: Episode) -> Change:
        if len({each.repeats[0]["tput_per_gpu"] is None for each in (baseline, candidate)}) > 1:
            raise InputError("the GPUs of only one arm are known, so throughput per GPU does not compare.")
        return change(_throughputs(baseline), _throughputs(candidate), self.rules.tolerance, len(self.manifest.whole))

    def compare(self, rewards: Domains) -> Comparison:
        """Return an empty comparison, since throughputs have no pass^k."""
        return super().compare({})

    def candidate_scores(self, evidence: Evidence) -> dict[str, float | None]:
        """Return the best throughput of any concurrency, which is what `min_score` applies to."""
        best = max(filter(None, (pair.reward("candidate") for pair in evidence.pairs)), default=None)
        return {evidence.pairs[0].key.domain: best}

    def verdict(self, evidence: Evidence) -> VerdictSummary:
        if self.manifest.baseline is None:
            return lone_verdict(self.candidate_scores(evidence), self.rules.floors, evidence.gaps)
        levels = [self._level(pair) for pair in evidence.pairs]
        falls = [f"{pair.key}: throughput {pair.cause.detail}" for pair in evidence.pairs if pair.cause]
        doubtful = [
            f"concurrency {each.conc} is {-each.change:.1%} lower, which is within the noise of its repeats"
            for each in levels
            if each.outcome == "even" and each.change is not None and -each.change > self.rules.tolerance
        ]
        state: State = "regression" if falls else "inconclusive"
        calm = "no regression found; no concurrency is slower beyond the tolerance and the spread of its repeats"
        if any(each.p is None for each in levels):
            calm = "no regression found; with one repeat, a drop cannot be told from noise"
        changes = ", ".join(
            f"{each.change:+.1%} at concurrency {each.conc}" for each in levels if each.change is not None
        )
        return VerdictSummary(
            state="incomplete" if evidence.gaps else state,
            reasons=(*evidence.gaps, *falls) or (f"throughput changed by {changes}", calm),
            findings=tuple(doubtful),
        )

    def own_figures(self, evidence: Evidence) -> dict[str, Any]:
        return {"binary": False, "throughput": tuple(map(self._level, evidence.pairs))}

    def _level(self, pair: Pair) -> Level:
        moved = None
        if pair.baseline and pair.candidate and pair.outcome != "unscored":
            moved = self._change(pair.baseline, pair.candidate)
        return Level(
            conc=int(pair.key.task.removeprefix("conc")),
            baseline=_medians(pair.baseline),
            candidate=_medians(pair.candidate),
            change=moved.share if moved else None,
            p=moved.p if moved else None,
            outcome=pair.outcome,
        )

    @staticmethod
    def table(summary: Summary) -> Table:
        levels = summary.throughput or ()
        points = [point for level in levels for point in (level.baseline, level.candidate) if point]
        left_out = "total_token_throughput" if all(point["tput_per_gpu"] for point in points) else "tput_per_gpu"
        keys = [key for key in _COLUMNS if key != left_out]
        rows = [["concurrency", "arm", *(_COLUMNS[key][0] for key in keys), "change"]]
        for level in levels:
            for number, (role, arm) in enumerate(summary.arms.items()):
                concurrency = "" if number else str(level.conc)
                moved = f"{level.change:+.1%}" if number and level.change is not None else ""
                rows.append([concurrency, arm.name, *(_cell(getattr(level, role), key) for key in keys), moved])
        return rows

    def explanation(self, pair: Pair, details: Details) -> list[str]:
        lines = super().explanation(pair, details)
        repeats = []
        for role in self.manifest.roles:
            episode = pair.episode(role)
            if episode and episode.repeats:
                listed = ", ".join(f"{each:,.1f}" for each in _throughputs(episode))
                repeats.append(f"{self.manifest.arm(role).name}'s repeats: {listed}")
        return [*repeats, *lines]


def _throughputs(episode: Episode) -> list[float]:
    """The throughput of each repeat, per GPU where their number is known."""
    return [float(str(each["tput_per_gpu"] or each["total_token_throughput"])) for each in episode.repeats]


def _medians(episode: Episode | None) -> dict[str, Any] | None:
    if episode is None or episode.reward is None:
        return None
    columns: dict[str, list[Any]] = {key: [each.get(key) for each in episode.repeats] for key in episode.repeats[0]}
    return {
        key: statistics.median(values) if all(type(value) in (int, float) for value in values) else values[0]
        for key, values in columns.items()
    }


def _cell(point: Mapping[str, Any] | None, key: str) -> str:
    return "unknown" if not point or point.get(key) is None else f"{point[key] * _COLUMNS[key][1]:,.1f}"
