"""Derives a family from each real chat template in trl's wheel, and plays each markup on a real frontend.

With `self` as the argument, it plays SMG against itself on each template that gives a family.
"""

import contextlib
import io
import sys

from benchmarks.nightly import new_site
from tests.support.staging import real_templates
from tests.support.templates import MARKUPS, family_or_reason, plain_call, write_leg

_SAMPLE = "whole and (call or thinking or history or formats)"


def count_families() -> list[str]:
    """Print why templates are refused, and return the others."""
    outcomes = {name: family_or_reason(path) for name, path in real_templates().items()}
    refused = {name: each for name, each in outcomes.items() if isinstance(each, str)}
    print(f"{len(outcomes) - len(refused)} of {len(outcomes)} templates give a family. These are refused:")
    for name, reason in refused.items():
        print(f"  {name}: {reason}")
    return [name for name in outcomes if name not in refused]


def play_markups() -> None:
    print("| Markup | Frontend | Tool parser | Reasoning parser | Whole | Streamed |\n|---|---|---|---|---|---|")
    for name, markup in MARKUPS.items():
        with new_site() as site, contextlib.redirect_stdout(io.StringIO()):
            failed = plain_call(site, markup)
        whole = "fails" if any(test.endswith("whole") for test in failed) else "passes"
        streams = [f"`{test}`" for test in failed if not test.endswith("whole")]
        streamed = f"fails {', '.join(streams)}" if streams else "passes"
        parsers = [f"`{each}`" if each else "" for each in (markup.tool_parser, markup.reasoning_parser)]
        print(f"| {' | '.join([name, markup.kind, *parsers, whole, streamed])} |", flush=True)


def play_against_itself(templates: list[str]) -> None:
    for template in templates:
        with new_site() as site, contextlib.redirect_stdout(io.StringIO()):
            arms = {"baseline": {"kind": "smg"}, "candidate": {"kind": "smg"}}
            write_leg(site, template, domains="shapes, requests, formats, thinking, history", **arms)
            site.run("-k", _SAMPLE)
            groups = site.summary["cases"].values()
        tests, skipped = (sum(each[key] for each in groups) for key in ("tests", "skipped"))
        differing = sum(each["new"] + each["baseline_fails"] + each["differ"] for each in groups)
        print(f"{template}: {differing} of {tests - skipped} tests differ", flush=True)


if __name__ == "__main__":
    derivable = count_families()
    if sys.argv[1:] == ["self"]:
        play_against_itself(derivable)
    else:
        play_markups()
