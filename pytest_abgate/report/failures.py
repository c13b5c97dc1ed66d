"""failures.md: a bug report for each case that an arm fails, grouped by cause."""

from collections.abc import Iterator

from pytest_abgate.report import cases
from pytest_abgate.report.pair import bug_report
from pytest_abgate.report.text import markdown, markdown_code
from pytest_abgate.run.results import Results

_TITLES = {
    cases.NEW: "Only the candidate fails",
    cases.KNOWN: "Known failures",
    cases.BOTH_FAIL: "Both arms fail",
    cases.BASELINE_FAILS: "Only the baseline fails",
}


def _blocks(results: Results) -> Iterator[str]:
    manifest = results.manifest
    pairs = [results.pair(key) for key in manifest.pairs]
    yield f"# {markdown(manifest.leg)}: failures"
    yield from (f"> {markdown(notice)}" for notice in manifest.notices)
    for wanted, title in _TITLES.items():
        for cause, group in cases.by_cause(pairs, manifest.rules, wanted).items():
            yield f"## {title}: {markdown(cases.describe_group(cause, group))}"
            for pair in group:
                yield f"### {markdown(str(pair.key))}"
                yield "\n".join(
                    f"- {markdown(name)}: {markdown_code(text)}" for name, text in bug_report(pair, results)
                )


def render(results: Results) -> str:
    return "\n\n".join(_blocks(results)) + "\n"
