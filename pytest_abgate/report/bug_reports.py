"""A bug report for each defect, from a conformance case or a cross-checked turn, and failures.md, which holds them."""

import json
from collections.abc import Iterator, Mapping, Sequence

from pytest_abgate.errors import counted
from pytest_abgate.json_text import Json, as_table, as_tables
from pytest_abgate.records import Manifest, PairKey, Program, Reply, Role, Transcript, TurnDetail
from pytest_abgate.report.findings import described
from pytest_abgate.report.text import markdown, markdown_code
from pytest_abgate.verdict.agreement import Agreement
from pytest_abgate.verdict.ledger import DefectGroup, Instance, Ledger
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.pairs import Pair, Status
from pytest_abgate.verdict.run_records import RunRecords

_CASE_TITLES: dict[Status, str] = {
    "new": "Only the candidate fails",
    "changed": "The arms differ",
    "known": "Known failures",
    "shared": "Both fail",
    "mended": "Only the baseline fails",
}
Entry = tuple[str, str]
"""A label, and its text."""
BugReports = dict[str, dict[PairKey, list[Entry]]]
"""For each defect, by its title: the report on each of some pairs."""
_CHUNKS = "the stream's chunks"
_TESTS_LISTED = 20

_TURN_TITLES: dict[Status, str] = {
    "new": "New defect of the candidate",
    "changed": "Change",
    "known": "Known defect of the candidate",
    "shared": "Defect of both frontends",
    "mended": "Defect of the baseline",
    "finding": "Finding",
}
_PAIRS_PER_DEFECT = 3
"""The most pairs that failures.md shows for one defect."""
_DEFECTS_SHOWN, _LONGEST_TEXT = 10, 1200


def _case_reports(defects: Sequence[DefectGroup], pairs: Sequence[Pair], records: RunRecords) -> BugReports:
    by_key, reports = {pair.key: pair for pair in pairs}, {}
    for defect in defects:
        smallest, *others = defect.tests
        entries = case_report_of(by_key[smallest], records)
        if others:
            more = f", and {len(others) - _TESTS_LISTED} more" if others[_TESTS_LISTED:] else ""
            entries.append(("also in", ", ".join(key.task for key in others[:_TESTS_LISTED]) + more))
        is_alone = defect.status == "new" and not records.manifest.baseline
        title = "The candidate fails" if is_alone else _CASE_TITLES[defect.status]
        reports[f"{title}: {described(defect)}"] = {smallest: entries}
    return reports


def case_report_of(pair: Pair, records: RunRecords) -> list[Entry]:
    """All that a parser's author needs to know of one test."""
    manifest = records.manifest
    transcripts = {role: records.transcript(role, pair.key) for role in manifest.roles}
    entries = [entry for entry in transcripts["candidate"].evidence.items() if entry[0] != _CHUNKS]
    for role, transcript in transcripts.items():
        name = manifest.arm(role).name
        for label, text in transcript.evidence.items():
            if label not in ("request", _CHUNKS) and (label, text) not in entries:
                entries.append((f"{label}, on {name}", text))
        entries += _case_entries_of_arm(pair, role, name, transcript)
    changes = [each.difference for each in pair.differences if each.difference.arm is None]
    entries += [("the arms differ", f"{each.fault}: {each.detail}") for each in changes]
    return [*entries, *_set_up(manifest)]


def _case_entries_of_arm(pair: Pair, role: Role, name: str, transcript: Transcript) -> Iterator[Entry]:
    for turn in transcript.turns[:1]:
        shown = {"reasoning", "content", "calls", "finish"}
        yield f"{name} gave", turn.reply.model_dump_json(include=shown) if turn.reply else turn.error or "a refusal"
        faulty = (seen.fault for each in pair.sightings.values() for seen in each)
        for field in dict.fromkeys(fault.field for fault in faulty if fault.part == "fields" and fault.field):
            yield f"{name}'s {field}", _field_of(turn.document or {}, field)
    faults = [(f"{name}'s fault", seen.fault) for seen in pair.sightings[role]]
    if (episode := pair.episode(role)) and episode.flaky:
        faults.append((f"{name}'s fault on the first try", episode.flaky))
    yield from ((label, f"{fault.name}: {fault.detail}") for label, fault in faults)
    if faults and _CHUNKS in transcript.evidence:
        yield f"{name}'s chunks", transcript.evidence[_CHUNKS]


def _field_of(document: Json, field: str) -> str:
    """Show a field of an answer, or of its first choice. Logprobs are shown as the tokens that have one."""
    choice = next(iter(as_tables(document.get("choices"))), {})
    value = document.get(field, choice.get(field))
    if field == "logprobs" and (scored := as_tables(as_table(value).get("content"))):
        value = [each.get("token") for each in scored]
    return json.dumps(value, ensure_ascii=False)


def _set_up(manifest: Manifest) -> Iterator[Entry]:
    versions = []
    for role in manifest.roles:
        arm, keys = manifest.arm(role), as_table(manifest.settings.get(role))
        versions += [f"{arm.name}: {_release(program)}" for program in arm.programs if program.version or program.build]
        used = [key for key in ("tool_parser", "reasoning_parser") if key in arm.uses and keys.get(key)]
        if parsers := [f"{key} = {keys[key]}" for key in used]:
            yield f"{arm.name}'s parsers", ", ".join(parsers)
        yield from (
            (f"{arm.name}'s {each.name} ran as", each.command) for each in arm.programs if each.version or each.build
        )
    yield "versions", "; ".join(versions) or "unknown"


def _release(program: Program) -> str:
    return " ".join(filter(None, (program.name, program.version, program.build and f"(build {program.build})")))


def bug_reports(results: Results) -> BugReports | None:
    """Each defect in full, under its heading, or None for a run without exact evidence."""
    if (ledger := results.ledger()) is None:
        return None
    if not results.manifest.rules.cases:
        return _turn_reports(ledger, results.records)
    return _case_reports(ledger.defects, results.pairs(), results.records)


def failures_markdown(manifest: Manifest, reports: BugReports) -> str:
    blocks = [f"# {markdown(manifest.leg)}: failures", *(f"> {markdown(notice)}" for notice in manifest.notices)]
    blocks += [bug_report(manifest, heading, by_pair) for heading, by_pair in reports.items()]
    return "\n\n".join(blocks) + "\n"


def bug_report(manifest: Manifest, heading: str, by_pair: Mapping[PairKey, Sequence[tuple[str, str]]]) -> str:
    blocks = [f"## {markdown(heading)}"]
    for key, entries in by_pair.items():
        blocks.append(f"### {markdown(str(key))}")
        rerun = [("rerun", manifest.rerun_command(key))] if manifest.rerun else []
        blocks.append("\n".join(f"- {markdown(label)}: {markdown_code(text)}" for label, text in (*entries, *rerun)))
    return "\n\n".join(blocks)


def check_reports(pair: Pair, records: RunRecords) -> Iterator[tuple[str, list[Entry]]]:
    """Yield how the frontends differ on a pair's turns, or that they do not, as headings with their entries."""
    if pair.check is None:
        return
    if pair.check.agrees and not any(each.differences for each in pair.check.episodes):
        yield "cross-check: both frontends agree on every turn, so they are not at fault", []
        return
    manifest, turns = records.manifest, records.details_of(pair.key)
    for group in Ledger(manifest, [pair]).groups[:_DEFECTS_SHOWN]:
        heading = f"cross-check: {_TURN_TITLES[group.status].lower()}: {group.fault}: {group.kind}"
        # The candidate's own episode is the one that the defect may have cost its reward.
        yield heading, list(_turn_entries(group, group.instances[-1], manifest, turns))
    for reason, count in Agreement(manifest, [pair]).unchecked.items():
        yield f"cross-check: {counted(count, 'turn')} could not be checked: {reason}", []


def explain_check(pair: Pair, records: RunRecords) -> Iterator[str]:
    for heading, entries in check_reports(pair, records):
        yield heading
        yield from (f"  {label}: {_shortened(text)}" for label, text in entries)


def _turn_reports(ledger: Ledger, records: RunRecords) -> BugReports:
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
        shown = {
            key: next(each for each in group.instances if each.key == key) for key in group.tests[:_PAIRS_PER_DEFECT]
        }
        reports[f"{_TURN_TITLES[group.status]}: {described(group)}"] = {
            key: [
                *_turn_entries(group, each, manifest, records.details_of(key)),
                ("versions", "; ".join(versions) or "unknown"),
            ]
            for key, each in shown.items()
        }
    return reports


def _turn_entries(
    group: DefectGroup, instance: Instance, manifest: Manifest, turns: Sequence[TurnDetail]
) -> Iterator[tuple[str, str]]:
    if not group.is_of_requests:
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
