"""Pairs and the verdict as test outcomes (docs/verdict.md), for pytest and for a junit file alike."""

from dataclasses import dataclass
from typing import Literal

from pytest_abgate.records import PairKey
from pytest_abgate.report.pair import explanation_with_rerun, headline, reward_text
from pytest_abgate.report.text import one_line
from pytest_abgate.results.pairs import Results
from pytest_abgate.stats.verdict import RED
from pytest_abgate.summary import Summary

Status = Literal["passed", "xfailed", "failed", "skipped", "error"]
VERDICT = "verdict"


@dataclass(frozen=True)
class Outcome:
    """The result of a pair's test or of the verdict's test. All its texts are safe to print."""

    status: Status
    reason: str
    details: list[str]
    properties: dict[str, object]
    seconds: float = 0.0


def of_pair(key: PairKey, results: Results, if_unscored: Status) -> Outcome:
    """Turn a pair into a test's outcome. A lost pair is an xfail, and an unscored pair gets `if_unscored`."""
    pair, manifest = results.pair(key), results.manifest
    status: Status = "xfailed" if pair.outcome == "lost" else "passed"
    if pair.outcome == "unscored":
        status = if_unscored
    if pair.outcome == "skipped":
        status = "skipped"
    properties: dict[str, object] = {f"{role}_reward": reward_text(pair.reward(role)) for role in manifest.players}
    properties |= {f"{role}_reward": "none" for role in manifest.rules.idle}
    properties["outcome"] = pair.outcome
    if manifest.scripted:
        properties["scripted"] = "no real model was scored"
    if pair.cause:
        properties |= {"cause": pair.cause.name, "rerun": one_line(manifest.rerun_command(key))}
    case = pair.status
    details = explanation_with_rerun(pair, results) if case not in (None, "exact") or status != "passed" else []
    if case:
        properties["case"] = case
    if details and (case or pair.check):
        properties["report"] = "\n".join(details)
    seconds = max((each.seconds for each in (pair.baseline, pair.candidate, pair.check) if each), default=0.0)
    return Outcome(status, headline(pair, results), details, properties, seconds)


def of_verdict(summary: Summary, *, gate: bool) -> Outcome:
    """Turn the verdict into a test's outcome. A red one fails with `gate`, and is an xfail without it."""
    verdict = summary.verdict
    status: Status = "failed" if verdict.state == "incomplete" else "passed"
    if verdict.state in RED:
        status = "failed" if gate else "xfailed"
    first, *others = (one_line(line) for line in (*verdict.reasons, *verdict.causes))
    properties: dict[str, object] = {"verdict": verdict.state or "none"}
    for role in summary.arms:
        for name, figure in (("pass1", summary.overall.pass1), ("passk", summary.overall.passk)):
            value = getattr(figure, role)
            properties[f"{role}_{name}"] = "unknown" if value is None else value
    properties |= {f"notice{number or ''}": one_line(notice) for number, notice in enumerate(summary.notices)}
    cause = f"; {one_line(verdict.causes[0])}" if verdict.causes and status == "xfailed" else ""
    return Outcome(status, f"{summary.state_in_words}: {first}{cause}" if verdict.state else first, others, properties)
