"""The table of what each arm's results took."""

import math
from collections.abc import Callable, Mapping, Sequence

from pytest_abgate.stats.figures import Figure
from pytest_abgate.stats.verdict import interval
from pytest_abgate.summary import ArmSummary, Latency, RouterSummary, Summary

UNKNOWN = "unknown"
TOKENS_ARE_NOT_DOLLARS = "tokens are not dollars: models differ in price"


def count(value: int | None) -> str:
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
    "tokens": lambda arm: count(arm.tokens.total),
    "retries": lambda arm: count(arm.retries),
    "request latency (median, p95)": lambda arm: _seconds(arm.latency),
    "episode latency (median, p95)": lambda arm: _seconds(arm.episode_latency),
    "cost": lambda arm: dollars(arm.cost.total),
    "cost per solved task": lambda arm: dollars(arm.cost.per_solved),
}
_OF_ROUTERS: dict[str, Callable[[RouterSummary], str]] = {
    "model mix": lambda router: mix(router.models),
    "routing overhead (mean)": lambda router: UNKNOWN if router.overhead_ms is None else f"{router.overhead_ms:.1f} ms",
    "classifier calls": lambda router: count(router.classifier_calls),
    "model and classifier errors": lambda router: count(router.errors),
    "mended by a retry": lambda router: count(router.retried),
    "fallbacks": lambda router: count(router.fallbacks),
    "fail-opens": lambda router: count(router.fail_opens),
}


def table(arms: Sequence[ArmSummary]) -> list[list[str]]:
    """Build the table of each arm's tokens, latency, cost and routing. Its first row is the header."""
    rows = [["", *(arm.name for arm in arms)], *([name, *map(cell, arms)] for name, cell in _OF_ARMS.items())]
    if any(arm.router for arm in arms):
        rows.insert(2, ["of them the classifier's", *(count(arm.tokens.classifier) for arm in arms)])
        rows += [
            [name, *(cell(arm.router) if arm.router else "-" for arm in arms)] for name, cell in _OF_ROUTERS.items()
        ]
    return rows


def note(arms: Sequence[ArmSummary]) -> str:
    """Write the sentence under the table, which says what prices the costs rest on."""
    sources = {arm.cost.prices for arm in arms}
    if None in sources:
        return f"{TOKENS_ARE_NOT_DOLLARS}; a cost needs known usage, and a list price or the leg's prices"
    named = " and ".join(sorted({word for source in sources for word in str(source).split(" and ")}))
    return f"{TOKENS_ARE_NOT_DOLLARS}; costs are at {named} prices, without cache discounts"


def says_something(row: Sequence[str]) -> bool:
    """Whether any arm has a figure in this row that is known and not zero."""
    return not set(row[1:]) <= {UNKNOWN, "0", "-"}


def saving(baseline: float, candidate: float) -> str:
    """Put the difference between two costs into words."""
    if not baseline:
        return f"costs {dollars(candidate)} more"
    share = 1 - candidate / baseline
    return f"saves {share:.0%}" if share >= 0 else f"costs {-share:.0%} more"


def accuracy_change(figure: Figure) -> str:
    return f"its accuracy changes by {(figure.delta or 0) * 100:+.1f} points (95% interval {interval(figure)})"


def trade_off(summary: Summary) -> str | None:
    """One sentence that sets the saving against the change in accuracy, if both arms have a cost."""
    baseline, candidate, figure = summary.baseline, summary.candidate, summary.overall.pass1
    if baseline is None or baseline.cost.total is None or candidate.cost.total is None or figure.delta is None:
        return None
    return (
        f"{candidate.name} {saving(baseline.cost.total, candidate.cost.total)} "
        f"({dollars(candidate.cost.total)} against {dollars(baseline.cost.total)} for {baseline.name}), "
        f"and {accuracy_change(figure)}."
    )
