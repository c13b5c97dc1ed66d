"""Explains what the cross-check found in one pair: what the model wrote, and what each frontend made of it."""

import json
from collections.abc import Iterator, Sequence

from pytest_abgate.records import Manifest, Reply, Role, TurnDetail
from pytest_abgate.report.case_reports import BugReports
from pytest_abgate.report.findings import described
from pytest_abgate.results.records import RunRecords
from pytest_abgate.verdict.agreement import Agreement
from pytest_abgate.verdict.ledger import DefectGroup, Instance, Ledger
from pytest_abgate.verdict.pairs import Pair, Status

_TITLES: dict[Status, str] = {
    "new": "New defect of the candidate",
    "changed": "Change",
    "known": "Known defect of the candidate",
    "shared": "Defect of both frontends",
    "mended": "Defect of the baseline",
    "finding": "Finding",
}
_EXAMPLES = 3
"""The most pairs that failures.md shows for one defect."""
_DEFECTS_SHOWN, _LONGEST_TEXT = 10, 1200


def explain_check(pair: Pair, records: RunRecords) -> Iterator[str]:
    """Yield the lines that say how the frontends differ on a pair's turns, or that they do not."""
    if pair.check is None:
        return
    if pair.check.agrees and not any(each.differences for each in pair.check.episodes):
        yield f"cross-check: both frontends agree on all {pair.check.turns} turns, so they are not at fault"
        return
    manifest, turns = records.manifest, records.details_of(pair.key)
    for group in Ledger(manifest, [pair]).groups[:_DEFECTS_SHOWN]:
        yield f"cross-check: {_TITLES[group.status].lower()}: {group.fault}: {group.kind}"
        # The candidate's own episode is the one that the defect may have cost its reward.
        for label, text in _report(group, group.instances[-1], manifest, turns):
            yield f"  {label}: {_shortened(text)}"
    for reason, count in Agreement(manifest, [pair]).unchecked.items():
        yield f"cross-check: {count} turn(s) were not checked: {reason}"


def bug_reports(ledger: Ledger, records: RunRecords) -> BugReports:
    """A few examples of each defect and finding, in full."""
    manifest = records.manifest
    versions = [
        f"{arm.name}: {program.name} {program.version}"
        for arm in map(manifest.arm, manifest.roles)
        for program in arm.programs
        if program.version
    ]
    reports: BugReports = {}
    for group in ledger.groups:
        shown = {key: next(each for each in group.instances if each.key == key) for key in group.tests[:_EXAMPLES]}
        reports[f"{_TITLES[group.status]}: {described(group)}"] = {
            key: [
                *_report(group, each, manifest, records.details_of(key)),
                ("versions", "; ".join(versions) or "unknown"),
            ]
            for key, each in shown.items()
        }
    return reports


def _report(
    group: DefectGroup, instance: Instance, manifest: Manifest, turns: Sequence[TurnDetail]
) -> Iterator[tuple[str, str]]:
    yield "where", f"turn {', '.join(map(str, instance.turns))} of the {instance.played_by}'s episode"
    if instance.trigger:
        yield "when", "; ".join(instance.trigger)
    yield "seen", instance.detail
    if group.fault in ("prompt_changed", "settings_differ"):
        return
    for turn in turns:
        if (turn.played_by, turn.turn) == (instance.played_by, instance.turns[0]):
            yield "the model wrote", json.dumps(turn.written, ensure_ascii=False)
            yield from _replies(turn.whole, "gave", manifest)
            yield from _replies(turn.streamed, "streamed", manifest)


def _replies(replies: dict[Role, Reply | str], verb: str, manifest: Manifest) -> Iterator[tuple[str, str]]:
    for role, reply in replies.items():
        shown = {"reasoning", "content", "calls", "finish"}
        text = reply if isinstance(reply, str) else reply.model_dump_json(include=shown)
        yield f"{manifest.arm(role).name} {verb}", text


def _shortened(text: str) -> str:
    """Leave the middle of a long text out. The markup that parsers differ on is at its ends."""
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} … {text[-half:]}"
