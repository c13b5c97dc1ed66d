"""What every rendering of a summary says, as plain text and in order. None of it is escaped yet."""

from collections.abc import Mapping
from dataclasses import dataclass

from pytest_abgate.records import PairKey
from pytest_abgate.report import spending, throughput
from pytest_abgate.report.summary import CaseCounts, Figures, Loss, Summary
from pytest_abgate.stats.figures import Figure
from pytest_abgate.stats.verdict import BARE_RULE_DROP, interval, points

_UNSCORED_SHOWN = 5


@dataclass(frozen=True)
class Outline:
    title: str
    notices: tuple[str, ...]
    coverage: list[str]
    table: list[list[str]]
    """Its first row is the header."""
    state: str
    sentence: str
    legend: dict[str, str]
    """What each outcome of a pair means, in the arms' names."""
    reasons: list[str]
    findings: tuple[str, ...]
    spending: list[list[str]]
    """A table too, or empty."""
    details: list[str]
    lost: list[tuple[str, str]]
    """Each lost pair's description and rerun command."""


def outline(summary: Summary) -> Outline:
    verdict, arms = summary.verdict, list(summary.arms.values())
    spent = bool(summary.coverage and summary.coverage.scored and not summary.cases and not summary.throughput)
    harness = [f"harness: {summary.harness}"] if summary.harness else []
    return Outline(
        title=f"{summary.leg}: {' against '.join(arm.name for arm in arms)}",
        notices=summary.notices,
        coverage=_coverage(summary),
        table=_table(summary),
        state=verdict.state or "none",
        sentence=_sentence(summary),
        legend=_legend(summary),
        reasons=[*verdict.reasons, *verdict.causes],
        findings=verdict.findings,
        spending=spending.table(arms) if spent else [],
        details=[*[spending.note(arms)] * spent, *_details(summary), *harness],
        lost=[(_loss(loss), loss.rerun) for loss in summary.lost],
    )


def _sentence(summary: Summary) -> str:
    verdict, candidate = summary.verdict, summary.candidate.name
    if verdict.state == "regression":
        under_floor = all("min_score" in reason for reason in verdict.reasons)
        how = "is under its floor" if under_floor or not summary.baseline else f"is worse than {summary.baseline.name}"
        causes = list(dict.fromkeys(cause.partition(":")[0] for cause in verdict.causes))[:3]
        return f"Regression: {candidate} {how}" + (f" ({', '.join(causes)})." if causes else ".")
    if verdict.state == "parity":
        how = f"holds up against {summary.baseline.name}" if summary.baseline else "reaches its floor"
        return f"Parity: {candidate} {how}."
    return {
        "inconclusive": f"No regression found in {candidate}.",
        "incomplete": "Incomplete: this run gives no verdict.",
    }.get(verdict.state or "", "No verdict: this is only a part of the leg.")


def _legend(summary: Summary) -> dict[str, str]:
    names = [arm.name for arm in summary.arms.values()]
    better = "only {} passed" if summary.binary else "{} did better"
    return {
        "even": "both passed" if summary.binary else "even",
        "lost": better.format(names[0]),
        "won": better.format(names[-1]),
        "both 0": "both scored 0",
        "unscored": "unscored",
        "scored": "passed" if summary.binary else "scored",
        "scored 0": "scored 0",
    }


def _coverage(summary: Summary) -> list[str]:
    if (coverage := summary.coverage) is None:
        return []
    left_out = "; the others are left out of both arms' figures" * (coverage.scored < coverage.pairs)
    lines = [f"{coverage.scored} of {coverage.pairs} pairs scored{left_out}"]
    lines += [f"unscored on {each.arm}: {each.episodes}, {each.cause}" for each in coverage.unscored[:_UNSCORED_SHOWN]]
    if more := coverage.unscored[_UNSCORED_SHOWN:]:
        lines.append(f"unscored for other causes: {sum(each.episodes for each in more)}, listed in summary.json")
    return lines


def _table(summary: Summary) -> list[list[str]]:
    if summary.cases:
        return _case_table(summary.cases)
    if summary.throughput:
        return throughput.table(summary)
    judged_by = ["delta", "95% interval", "won/lost"] if summary.baseline else ["min_score"]
    rows = [["domain", "tasks", "metric", *(arm.name for arm in summary.arms.values()), *judged_by]]
    groups: list[tuple[str, int | None, Figures]] = [
        (each.domain, each.n["candidate"].tasks, each) for each in summary.per_domain
    ]
    if len(groups) > 1:
        groups.append(("overall", summary.overall.tasks, summary.overall))
    for name, tasks, figures in groups:
        by_k = {str(k): each for k, each in figures.pass_at.items()} or {"1": figures.pass1, "k": figures.passk}
        for k, figure in by_k.items():
            first, metric = k == "1", f"pass^{k}" if summary.binary else "mean"
            wins = "unknown" if figures.wins is None else f"{figures.wins}/{figures.losses}"
            floor = points(summary.min_score[name]) if first and name in summary.min_score else ""
            alone = ["n/a" if figure.candidate is None else points(figure.candidate), floor]
            cells = [*_cells(figure), wins * first] if summary.baseline else alone
            rows.append([name * first, spending.count(tasks) * first, metric, *cells])
    return rows


def _case_table(groups: Mapping[str, CaseCounts]) -> list[list[str]]:
    header = ["group", "tests", "both exact", "new", "known", "both fail", "baseline fails", "open: agree", "differ"]
    rows = {name: list(dict(counts).values()) for name, counts in groups.items()}
    rows["all"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    return [header, *([name, *map(str, row)] for name, row in rows.items())]


def _cells(figure: Figure) -> list[str]:
    if figure.baseline is None or figure.candidate is None or figure.delta is None:
        return ["n/a"] * 4
    return [points(figure.baseline), points(figure.candidate), f"{figure.delta * 100:+.1f}", interval(figure)]


def _details(summary: Summary) -> list[str]:
    lines = []
    if summary.verdict.bare_rule is not None:
        answer = "regression" if summary.verdict.bare_rule else "no regression"
        lines.append(f"the bare rule (any drop over {points(BARE_RULE_DROP)} points, untested) would say: {answer}")
    for arm in summary.arms.values() if summary.coverage and summary.coverage.scored and not summary.throughput else ():
        faults = ", ".join(f"{name} {count}" for name, count in (arm.faults or {}).items())
        faults = faults or ("unknown" if arm.faults is None else "none")
        late = f"; out of time in {', '.join(arm.timed_out)}" if arm.timed_out else ""
        lines.append(f"{arm.name}: faults: {faults}{late}")
    if (simulator := summary.simulator).calls:
        lines.append(
            f"simulator: calls: {simulator.calls:,}; retries: {simulator.retries:,}; "
            f"tokens: {spending.count(simulator.tokens.total)}"
        )
    if (replay := summary.replay) and summary.baseline:
        lines.append(
            f"replay: {replay.requests} requests; calls other than the recorded ones: {replay.changed['candidate']} on "
            f"{summary.candidate.name}, {replay.changed['baseline']} on {summary.baseline.name} (the control)"
        )
    return lines


def _loss(loss: Loss) -> str:
    turn = f" at turn {loss.turn}" if loss.turn else ""
    check = f"; {loss.failed_checks[0]}" if loss.failed_checks else ""
    return f"{PairKey(loss.domain, loss.task, loss.trial)}: {loss.cause}{turn}{check}"
