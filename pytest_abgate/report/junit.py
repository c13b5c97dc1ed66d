"""junit.xml from stored records, as pytest would have written it."""

from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree as xml

from pytest_abgate.records import slug
from pytest_abgate.report.outcomes import VERDICT, Outcome, of_pair, of_verdict
from pytest_abgate.results.pairs import Results
from pytest_abgate.summary import Summary

_TAGS = {"xfailed": "skipped", "skipped": "skipped", "failed": "failure", "error": "error"}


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


def render(summary: Summary, results: Results, earlier: bytes, *, gate: bool) -> str:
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
