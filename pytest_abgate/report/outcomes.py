"""Pairs and the verdict as test outcomes, for pytest and for a junit.xml that is made from stored records."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree as xml

from pytest_abgate.records import PairKey, slug
from pytest_abgate.report.pair import explanation_with_rerun, headline, reward_text
from pytest_abgate.report.text import one_line
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.scores import RED
from pytest_abgate.verdict.summary import Summary

Status = Literal["passed", "xfailed", "failed", "skipped", "error"]
VERDICT = "verdict"

_TAGS = {"xfailed": "skipped", "skipped": "skipped", "failed": "failure", "error": "error"}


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
    if results.engine_check and (request := results.engine_check.requests.get(key)) and request.k3.size:
        properties["kl"] = float(request.k3.mean())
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
    reason = "" if status == "passed" else headline(pair, results)
    return Outcome(status, reason, details, properties, seconds)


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


def _outcomes(summary: Summary, results: Results, *, gate: bool) -> Iterator[tuple[str, str, Outcome]]:
    leg, allowed = f"legs.toml.{summary.leg}", summary.coverage and summary.coverage.allowed
    for key in results.manifest.pairs:
        yield f"{leg}.{slug(key.domain)}", key.name, of_pair(key, results, "skipped" if allowed else "error")
    if results.manifest.judged:
        yield leg, VERDICT, of_verdict(summary, gate=gate)


def users_own(earlier: bytes) -> list[xml.Element]:
    """Take the user's own test cases from an earlier junit.xml, since no record of ours holds their results."""
    try:
        cases = list(xml.fromstring(earlier).iter("testcase"))
    except xml.ParseError:
        return []
    ours = ("candidate_reward", VERDICT)
    return [case for case in cases if not any(each.get("name") in ours for each in case.iter("property"))]


def junit_xml(summary: Summary, results: Results, earlier: bytes, *, gate: bool) -> str:
    root = xml.Element("testsuites", name="pytest tests")
    suite = xml.SubElement(root, "testsuite", name="pytest", timestamp=results.manifest.started)
    suite.extend(users_own(earlier))
    for parent, name, outcome in _outcomes(summary, results, gate=gate):
        case = xml.SubElement(suite, "testcase", classname=parent, name=name, time=f"{outcome.seconds:.3f}")
        properties = xml.SubElement(case, "properties")
        for key, value in outcome.properties.items():
            xml.SubElement(properties, "property", name=key, value=str(value))
        if tag := _TAGS.get(outcome.status):
            kind = {}
            if tag == "skipped":
                kind["type"] = "pytest.xfail" if outcome.status == "xfailed" else "pytest.skip"
            xml.SubElement(case, tag, kind, message=outcome.reason).text = "\n".join(outcome.details)
    counts = Counter(child.tag for case in suite for child in case)
    totals = {
        "errors": counts["error"],
        "failures": counts["failure"],
        "skipped": counts["skipped"],
        "tests": len(suite),
    }
    suite.attrib |= {key: str(count) for key, count in totals.items()}
    return xml.tostring(root, encoding="unicode", xml_declaration=True)
