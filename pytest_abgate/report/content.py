"""What every rendering of a summary says, as plain text and in order. None of it is escaped yet."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_abgate.errors import counted
from pytest_abgate.judge.contract import CONNECTION_ERROR
from pytest_abgate.records import PairKey, when
from pytest_abgate.report import logprobs
from pytest_abgate.report.tables import main_table, spending_note, spending_table, spending_trade_off, spent_count
from pytest_abgate.verdict.scores import BARE_RULE_DROP, points
from pytest_abgate.verdict.summary import ArmSummary, CrossCheckCounts, Loss, Summary

_UNSCORED_SHOWN = 5
_ONLY_THE_CHANGE = re.compile(r"[\w^ ]+ changed by \S+ points \(95% interval [^)]*\)")
_WITHOUT_FAULTS = ("recorded", "speed", "logprobs", "requests")
_ONLY_CHECKED = ("recorded", "shadow", "requests")


@dataclass(frozen=True)
class ReportContent:
    """The texts and tables of a report, which the terminal, Markdown and HTML each lay out in their own way."""

    title: str
    subject: str
    """What was compared, and when."""
    trade_off: str | None
    notices: tuple[str, ...]
    coverage: list[str]
    table: list[list[str]]
    """The main table, whose first row is the header. It is empty if nothing was measured."""
    state: str
    state_in_words: str
    sentence: str
    """The verdict in one sentence."""
    legend: dict[str, str]
    """What each outcome of a pair means, in the arms' names."""
    reasons: list[str]
    causes: list[tuple[str, str]]
    """Each defect or cause of a loss once, with a command that reruns one of its pairs, if there is one."""
    findings: tuple[str, ...]
    spending: list[list[str]]
    """The table of tokens, latency and cost. It is empty if the run has none to show."""
    details: list[str]
    meanings: list[str]
    """What each fault that was seen means."""
    lost: list[tuple[str, str]]
    """Each lost pair's description and rerun command. In conformance, each defect's takes their place."""
    lost_title: str
    resume: str | None
    """The command that finishes the run."""


def content_of(summary: Summary) -> ReportContent:
    verdict, arms = summary.verdict, list(summary.arms.values())
    has_scores = bool(summary.coverage and summary.coverage.scored)
    spent = has_scores and summary.scoring not in ("recorded", "exact", "speed", "logprobs", "requests")
    prices = [spending_note(arms)] if spent else []
    trade_off = spending_trade_off(summary) if spent else None
    # The sentence on the saving already gives the change in the score.
    reasons = [each for each in verdict.reasons if not (trade_off and _ONLY_THE_CHANGE.fullmatch(each))]
    return ReportContent(
        title=f"{summary.leg}: {' against '.join(arm.name for arm in arms)}",
        subject=_subject(summary),
        trade_off=trade_off,
        notices=summary.notices,
        coverage=_coverage(summary),
        table=main_table(summary) if has_scores or summary.coverage is None else [],
        state=verdict.state or "none",
        state_in_words=summary.state_in_words,
        sentence=_sentence(summary, reasons),
        legend=_legend(summary),
        reasons=reasons,
        causes=list(itertools.zip_longest(verdict.causes, verdict.cause_reruns, fillvalue="")),
        findings=verdict.findings,
        spending=spending_table(arms) if spent else [],
        details=[*prices, *_details(summary, with_faults=has_scores and summary.scoring not in _WITHOUT_FAULTS)],
        meanings=[f"{name}: {meaning}" for name, meaning in summary.fault_meanings.items()],
        lost=_lost(summary),
        lost_title="lost pairs" if summary.defect_examples is None else "defects",
        resume=verdict.resume,
    )


def _subject(summary: Summary) -> str:
    arms = [_with_versions(arm) for arm in summary.arms.values()]
    models = dict.fromkeys(arm.model for arm in summary.arms.values() if arm.model and arm.model != arm.name)
    suite = summary.suite or (summary.harness.name if summary.harness else None)
    parts = [" against ".join(arms), " and ".join(models), suite, summary.started and when(summary.started)]
    parts += [" against ".join(summary.sources), *(f"{key}: {value}" for key, value in summary.labels.items())]
    return "; ".join(filter(None, parts))


def _with_versions(arm: ArmSummary) -> str:
    versions = ", ".join(dict.fromkeys(program.version for program in reversed(arm.programs) if program.version))
    return f"{arm.name} ({versions})" if versions else arm.name


def _bare_rule(summary: Summary) -> Iterator[str]:
    if summary.verdict.bare_rule is not None:
        answer = "regression" if summary.verdict.bare_rule else "no regression"
        yield f"the bare rule (any drop over {points(BARE_RULE_DROP)} points, untested) would say: {answer}"


def _simulator(summary: Summary) -> Iterator[str]:
    simulator = summary.simulator
    if simulator.calls:
        tokens = spent_count(simulator.tokens.total)
        yield f"simulator: calls: {simulator.calls:,}; retries: {simulator.retries:,}; tokens: {tokens}"


def _harness(summary: Summary) -> Iterator[str]:
    if summary.harness:
        yield f"harness: {summary.harness}"


def _faults(arm: ArmSummary) -> str:
    faults = ", ".join(f"{name} {count}" for name, count in (arm.faults or {}).items())
    late = f"; out of time in {', '.join(arm.timed_out)}" if arm.timed_out else ""
    seen = faults or ("unknown" if arm.faults is None else "none")
    return f"{arm.name}: faults in its own and its replayed turns: {seen}{late}"


def _replay(summary: Summary) -> Iterator[str]:
    if (replay := summary.replay) and summary.baseline:
        yield (
            f"replay: {replay.requests} requests; calls other than the recorded ones: {replay.changed['candidate']} on "
            f"{summary.candidate.name}, {replay.changed['baseline']} on {summary.baseline.name} (the control)"
        )


def _sentence(summary: Summary, reasons: Sequence[str]) -> str:
    verdict, candidate = summary.verdict, summary.candidate.name
    if verdict.state == "regression":
        if verdict.only_under_floor or not summary.baseline:
            how = "is under its floor"
        elif summary.logprobs and CONNECTION_ERROR.name not in verdict.cause_names:
            how = "does not compute the model as the reference does"
        else:
            how = f"is worse than {summary.baseline.name}"
        causes = list(dict.fromkeys(verdict.cause_names))[:3]
        return f"Regression: {candidate} {how}" + (f" ({', '.join(causes)})." if causes else ".")
    if verdict.state == "changed" and summary.baseline:
        return f"Changed: {candidate} differs from {summary.baseline.name}. Look at how, and then fix it or accept it."
    if verdict.state == "parity":
        if summary.baseline is None:
            return f"{candidate} reaches its floor."
        return f"Parity: {candidate} holds up against {summary.baseline.name}."
    return {
        "inconclusive": f"Inconclusive: {reasons[0]}.",
        "incomplete": "Incomplete: this run gives no verdict.",
    }.get(verdict.state or "", "No verdict: this is only a part of the leg.")


def _legend(summary: Summary) -> dict[str, str]:
    names = [arm.name for arm in summary.arms.values()]
    better = "only {} passed" if summary.binary else "{} did better"
    legend = {
        "even": "both passed" if summary.binary else "even",
        "lost": better.format(names[0]),
        "won": better.format(names[-1]),
        "both 0": "both scored 0",
        "unscored": "unscored",
        "skipped": "skipped",
        "scored": "passed" if summary.binary else "scored",
        "scored 0": "scored 0",
        "known": "a known failure",
        "flaky": "flaky",
        "arms differ": "the arms differ, and neither is shown to be wrong",
    }
    if summary.logprobs:
        legend |= {"even": "no difference shown", "lost": "shows the difference", "unscored": "not measured"}
    if summary.scoring in _ONLY_CHECKED:
        legend |= {"even": "no defect", "lost": f"{names[-1]} has a defect", "unscored": "not checked"}
    return legend


def _coverage(summary: Summary) -> list[str]:
    if (coverage := summary.coverage) is None:
        return []
    done = "checked" if summary.scoring in _ONLY_CHECKED else "scored"
    left_out = "; the others are left out of both arms' figures" if 0 < coverage.scored < coverage.pairs else ""
    lines = [f"{coverage.scored} of {coverage.pairs} pairs {done}{left_out}"]
    if coverage.skipped:
        lines[0] += f"; {coverage.skipped} more skipped, for the reasons in the findings"
    lines += [f"not checked: {each}" for each in coverage.unusable[:_UNSCORED_SHOWN]]
    if more_lines := coverage.unusable[_UNSCORED_SHOWN:]:
        lines.append(f"not checked: {counted(len(more_lines), 'more line')}, listed in summary.json")
    lines += [f"unscored on {each.arm}: {each.episodes}, {each.cause}" for each in coverage.unscored[:_UNSCORED_SHOWN]]
    if more := coverage.unscored[_UNSCORED_SHOWN:]:
        lines.append(f"unscored for other causes: {sum(each.episodes for each in more)}, listed in summary.json")
    return lines


def _details(summary: Summary, *, with_faults: bool) -> list[str]:
    lines = list(_bare_rule(summary))
    if summary.logprobs:
        lines += logprobs.details(summary.logprobs, {role: arm.name for role, arm in summary.arms.items()})
    if with_faults:
        lines += map(_faults, summary.arms.values())
    for arm in summary.arms.values():
        if arm.dropped_attempts:
            causes = "; ".join(f"{count} because {cause}" for cause, count in arm.dropped_attempts.items())
            lines.append(f"{arm.name}: dropped attempts, which were played again: {causes}")
    if summary.cross_check and summary.scoring not in _ONLY_CHECKED:
        lines.append(_cross_check(summary.cross_check))
    return [*lines, *_simulator(summary), *_replay(summary), *_harness(summary)]


def _cross_check(counts: CrossCheckCounts) -> str:
    checked = counts.turns - counts.unchecked
    if not checked:
        return "cross-check: no turn was checked"
    settings = "unknown" if counts.settings_differ is None else f"{counts.settings_differ:,}"
    return (
        f"cross-check: {counts.same:,} of {checked:,} turns are the same; prompt differs: {counts.prompt_differs:,}; "
        f"reply differs: {counts.reply_differs:,}; settings differ: {settings}; unchecked: {counts.unchecked:,}"
    )


def _lost(summary: Summary) -> list[tuple[str, str]]:
    if summary.defect_examples is None:
        return [(_loss(loss), loss.rerun) for loss in summary.lost]
    return [
        (
            f"{each.defect.status}: {each.defect.fault} in {counted(each.defect.tests, 'test')}: {each.detail}",
            each.rerun,
        )
        for each in summary.defect_examples
    ]


def _loss(loss: Loss) -> str:
    turn = f" at turn {loss.turn}" if loss.turn else ""
    check = f"; {loss.failed_checks[0]}" if loss.failed_checks else ""
    served = f", served by {loss.served_by}" if loss.served_by else ""
    return f"{PairKey(loss.domain, loss.task, loss.trial)}: {loss.cause}{turn}{served}{check}"
