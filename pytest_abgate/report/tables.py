"""A report's tables: the figures for each kind of evidence, and what each arm's results took."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pytest_abgate.report import logprobs
from pytest_abgate.stats.scores import Figure
from pytest_abgate.verdict.scores import interval, points
from pytest_abgate.verdict.summary import ArmSummary, CheckedDomain, Figures, Latency, RouterSummary, Summary

Table = list[list[str]]
"""Rows of cells, of which the first row is the header."""
_SPEED_COLUMNS = {
    "tput_per_gpu": ("tokens/s per GPU", 1),
    "total_token_throughput": ("tokens/s", 1),
    "median_ttft": ("TTFT ms", 1000),
    "median_tpot": ("TPOT ms", 1000),
    "median_intvty": ("tokens/s per user", 1),
}

UNKNOWN = "unknown"
TOKENS_ARE_NOT_DOLLARS = "tokens are not dollars: models differ in price"


def main_table(summary: Summary) -> Table:
    tables: dict[str, Callable[[Summary], Table]] = {
        "floor": _lone,
        "recorded": _turns,
        "requests": _turns,
        "shadow": _shadow,
        "exact": _cases,
        "speed": _speeds,
        "logprobs": logprobs.table,
    }
    return tables.get(summary.scoring or "", _paired)(summary)


def shortened(table: Table, most: int) -> Table:
    """Keep the header and so many rows in all: the total, and of the others first those that show trouble."""
    if len(table) <= most:
        return table
    header, *rows = table
    if "metric" in header:
        rows = [row for row in rows if row[0]]  # Only each domain's first figure is kept.
    elif "arm" in header:
        return table[: most - 1 + most % 2]  # Each concurrency has a row for each arm.
    others = sorted(rows[:-1], key=lambda row: _trouble(dict(zip(header, row, strict=True))), reverse=True)
    kept = [*others[: max(most - 2, 0)], rows[-1]]
    return [header, *(row for row in rows if row in kept)]


def _trouble(row: Mapping[str, str]) -> float:
    def number(title: str) -> float:
        text = row.get(title, "").replace(",", "")
        return float(text) if re.fullmatch(r"[-+]?[\d.]+", text) else 0.0

    return number("new") + number("changed") + number("turns") - number("same") - number("delta")


def _paired(summary: Summary) -> Table:
    def both_arms(figure: Figure) -> list[str]:
        if figure.baseline is None or figure.candidate is None or figure.delta is None:
            return ["n/a"] * 4
        return [points(figure.baseline), points(figure.candidate), f"{figure.delta * 100:+.1f}", interval(figure)]

    def won_and_lost(domain: str, figures: Figures) -> str:
        return "unknown" if figures.wins is None else f"{figures.wins}/{figures.losses}"

    return _scores(summary, ["delta", "95% interval", "tasks won/lost"], both_arms, won_and_lost)


def _lone(summary: Summary) -> Table:
    def own_score(figure: Figure) -> list[str]:
        return ["n/a" if figure.candidate is None else points(figure.candidate)]

    def floor(domain: str, figures: Figures) -> str:
        return points(summary.min_score[domain]) if domain in summary.min_score else ""

    return _scores(summary, ["min_score"], own_score, floor)


def _scores(
    summary: Summary,
    titles: Sequence[str],
    cells: Callable[[Figure], list[str]],
    last_cell: Callable[[str, Figures], str],
) -> Table:
    """One row for each domain and k. `cells` shows a figure, and `last_cell` ends the first row of each domain."""
    rows = [["domain", "tasks", "metric", *(arm.name for arm in summary.arms.values()), *titles]]
    groups: list[tuple[str, int | None, Figures]] = [
        (each.domain, each.n["candidate"].tasks, each) for each in summary.per_domain
    ]
    if len(groups) > 1 and summary.mean_of_domains:
        groups.append(("mean of categories", summary.overall.tasks, summary.mean_of_domains))
        groups.append(("mean of entries (decides)", summary.overall.tasks, summary.overall))
    elif len(groups) > 1:
        groups.append(("overall", summary.overall.tasks, summary.overall))
    for name, tasks, figures in groups:
        # A score file does not say what its k is.
        by_k = {str(k): each for k, each in figures.pass_at.items()} or {"1": figures.pass1, "k": figures.passk}
        for k, figure in by_k.items():
            metric = f"pass^{k}" if summary.binary else "mean"
            if k == "1":
                count = "unknown" if tasks is None else f"{tasks:,}"
                rows.append([name, count, metric, *cells(figure), last_cell(name, figures)])
            else:
                rows.append(["", "", metric, *cells(figure), ""])
    return rows


def _turns(summary: Summary) -> Table:
    rows = dict(summary.cross_check_by_domain or {})
    if len(rows) > 1 and summary.cross_check:
        rows["overall"] = CheckedDomain(pairs=sum(each.pairs for each in rows.values()), counts=summary.cross_check)
    table = [["domain", "pairs", "turns", "same", "prompt differs", "reply differs", "settings differ", "unchecked"]]
    for name, row in rows.items():
        counts = row.counts
        figures = [row.pairs, counts.turns, counts.same, counts.prompt_differs, counts.reply_differs]
        others = [counts.settings_differ, counts.unchecked]
        table.append([name, *("unknown" if each is None else f"{each:,}" for each in (*figures, *others))])
    return table


def _shadow(summary: Summary) -> Table:
    header, *rows = _turns(summary)
    scores = {each.domain: each.pass1.baseline for each in summary.per_domain}
    scores["overall"] = summary.overall.pass1.baseline
    assert summary.baseline is not None
    table = [[*header, f"{summary.baseline.name}'s {'pass^1' if summary.binary else 'mean'}"]]
    for row in rows:
        score = scores.get(row[0])
        table.append([*row, "n/a" if score is None else points(score)])
    return table


def _cases(summary: Summary) -> Table:
    header = ["group", "tests", "both exact" if summary.baseline else "exact", "new", "known", "both fail"]
    header += ["baseline fails", "open: agree", "changed", "flaky", "skipped"]
    rows = {name: list(dict(counts).values()) for name, counts in (summary.cases or {}).items()}
    rows["all"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    return [header, *([name, *map(str, row)] for name, row in rows.items())]


def _speeds(summary: Summary) -> Table:
    levels = summary.throughput or ()
    measured = [point for level in levels for point in (level.baseline, level.candidate) if point]
    left_out = "total_token_throughput" if all(point["tput_per_gpu"] for point in measured) else "tput_per_gpu"
    keys = [key for key in _SPEED_COLUMNS if key != left_out]
    rows = [["concurrency", "arm", *(_SPEED_COLUMNS[key][0] for key in keys), "change"]]
    for level in levels:
        for number, (role, arm) in enumerate(summary.arms.items()):
            concurrency = "" if number else str(level.conc)
            moved = f"{level.change:+.1%}" if number and level.change is not None else ""
            rows.append([concurrency, arm.name, *(_speed(getattr(level, role), key) for key in keys), moved])
    return rows


def _speed(point: Mapping[str, Any] | None, key: str) -> str:
    return "unknown" if not point or point.get(key) is None else f"{point[key] * _SPEED_COLUMNS[key][1]:,.1f}"


def spent_count(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def _seconds(latency: Latency) -> str:
    return UNKNOWN if latency.median is None else f"{latency.median:.3g} s, {latency.p95:.3g} s"


def dollars(value: float | None) -> str:
    """Write an amount with two decimals, or with three significant digits if it is under a dollar."""
    if value is None:
        return UNKNOWN
    decimals = 2 - math.floor(math.log10(value)) if 0 < value < 1 else 2
    return f"${value:,.{decimals}f}"


def mix(models: Mapping[str, int] | None) -> str:
    if not models:
        return UNKNOWN
    total = sum(models.values())
    shares = [f"{name} {calls} ({calls / total:.0%})" for name, calls in models.items() if calls]
    return ", ".join(shares) or UNKNOWN


_OF_ARMS: dict[str, Callable[[ArmSummary], str]] = {
    "tokens": lambda arm: spent_count(arm.tokens.total),
    "retries": lambda arm: spent_count(arm.retries),
    "request latency (median, p95)": lambda arm: _seconds(arm.latency),
    "episode latency (median, p95)": lambda arm: _seconds(arm.episode_latency),
    "cost": lambda arm: dollars(arm.cost.total),
    "cost per solved episode": lambda arm: dollars(arm.cost.per_solved),
}
_OF_ROUTERS: dict[str, Callable[[RouterSummary], str]] = {
    "model mix": lambda router: mix(router.models),
    "routing overhead (mean)": lambda router: UNKNOWN if router.overhead_ms is None else f"{router.overhead_ms:.1f} ms",
    "classifier calls": lambda router: spent_count(router.classifier_calls),
    "model and classifier errors": lambda router: spent_count(router.errors),
    "mended by a retry": lambda router: spent_count(router.retried),
    "fallbacks": lambda router: spent_count(router.fallbacks),
    "fail-opens": lambda router: spent_count(router.fail_opens),
}


def spending_table(arms: Sequence[ArmSummary]) -> list[list[str]]:
    """Build the table of each arm's tokens, latency, cost and routing. Its first row is the header."""
    rows = [["", *(arm.name for arm in arms)], *([name, *map(cell, arms)] for name, cell in _OF_ARMS.items())]
    if any(arm.router for arm in arms):
        rows.insert(2, ["of them the classifier's", *(spent_count(arm.tokens.classifier) for arm in arms)])
        rows += [
            [name, *(cell(arm.router) if arm.router else "-" for arm in arms)] for name, cell in _OF_ROUTERS.items()
        ]
    return rows


def spending_note(arms: Sequence[ArmSummary]) -> str:
    """Write the sentence under the table, which says what prices the costs rest on."""
    sources = {arm.cost.prices for arm in arms}
    if None in sources:
        return f"{TOKENS_ARE_NOT_DOLLARS}; a cost needs known usage, and a list price or the leg's prices"
    named = " and ".join(sorted({word for source in sources for word in str(source).split(" and ")}))
    return f"{TOKENS_ARE_NOT_DOLLARS}; costs are at {named} prices, without cache discounts"


def saving(baseline: float, candidate: float) -> str:
    """Put the difference between two costs into words."""
    if not baseline:
        return f"costs {dollars(candidate)} more"
    share = 1 - candidate / baseline
    return f"saves {share:.0%}" if share >= 0 else f"costs {-share:.0%} more"


def accuracy_change(figure: Figure) -> str:
    return f"its accuracy changes by {(figure.delta or 0) * 100:+.1f} points (95% interval {interval(figure)})"


def spending_trade_off(summary: Summary) -> str | None:
    """One sentence that sets the saving against the change in accuracy, if both arms have a cost."""
    baseline, candidate, figure = summary.baseline, summary.candidate, summary.overall.pass1
    if baseline is None or baseline.cost.total is None or candidate.cost.total is None or figure.delta is None:
        return None
    return (
        f"{candidate.name} {saving(baseline.cost.total, candidate.cost.total)} "
        f"({dollars(candidate.cost.total)} against {dollars(baseline.cost.total)} for {baseline.name}), "
        f"and {accuracy_change(figure)}."
    )
