"""The bug reports of a conformance run: one for each defect, on the smallest test that shows it."""

from collections.abc import Iterator, Sequence

from pytest_abgate.records import Manifest, PairKey, Program, Role, Transcript
from pytest_abgate.report.findings import described
from pytest_abgate.results.records import RunRecords
from pytest_abgate.verdict.ledger import DefectGroup
from pytest_abgate.verdict.pairs import Pair, Status
from pytest_abgate.wire.loose import as_table

_TITLES: dict[Status, str] = {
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


def of_defects(defects: Sequence[DefectGroup], pairs: Sequence[Pair], records: RunRecords) -> BugReports:
    by_key, reports = {pair.key: pair for pair in pairs}, {}
    for defect in defects:
        smallest, *others = defect.tests
        entries = of_pair(by_key[smallest], records)
        if others:
            more = f", and {len(others) - _TESTS_LISTED} more" if others[_TESTS_LISTED:] else ""
            entries.append(("also in", ", ".join(key.task for key in others[:_TESTS_LISTED]) + more))
        is_alone = defect.status == "new" and not records.manifest.baseline
        title = "The candidate fails" if is_alone else _TITLES[defect.status]
        reports[f"{title}: {described(defect)}"] = {smallest: entries}
    return reports


def of_pair(pair: Pair, records: RunRecords) -> list[Entry]:
    """All that a parser's author needs to know of one test."""
    manifest = records.manifest
    transcripts = {role: records.transcript(role, pair.key) for role in manifest.roles}
    entries = [entry for entry in transcripts["candidate"].evidence.items() if entry[0] != _CHUNKS]
    for role, transcript in transcripts.items():
        name = manifest.arm(role).name
        for label, text in transcript.evidence.items():
            if label not in ("request", _CHUNKS) and (label, text) not in entries:
                entries.append((f"{label}, on {name}", text))
        entries += _of_arm(pair, role, name, transcript)
    changes = [each.difference for each in pair.differences if each.difference.arm is None]
    entries += [("the arms differ", f"{each.fault}: {each.detail}") for each in changes]
    return [*entries, *_set_up(manifest)]


def _of_arm(pair: Pair, role: Role, name: str, transcript: Transcript) -> Iterator[Entry]:
    for turn in transcript.turns[:1]:
        shown = {"reasoning", "content", "calls", "finish"}
        yield f"{name} gave", turn.reply.model_dump_json(include=shown) if turn.reply else turn.error or "a refusal"
    faults = [(f"{name}'s fault", seen.fault) for seen in pair.sightings[role]]
    if (episode := pair.episode(role)) and episode.flaky:
        faults.append((f"{name}'s fault on the first try", episode.flaky))
    yield from ((label, f"{fault.name}: {fault.detail}") for label, fault in faults)
    if faults and _CHUNKS in transcript.evidence:
        yield f"{name}'s chunks", transcript.evidence[_CHUNKS]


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
