"""The bug reports of a conformance run: one for each defect, on the smallest test that shows it."""

from collections.abc import Iterator, Sequence

from pytest_abgate.diagnose.engine_inputs import TEXT_IS_MISSING, prompt_differences
from pytest_abgate.diagnose.pairs import Pair
from pytest_abgate.records import Manifest, Program, Role, Transcript
from pytest_abgate.scoring.defects import DefectGroup, DefectStatus
from pytest_abgate.scoring.protocol import BugReports, Details
from pytest_abgate.summary import DefectExample
from pytest_abgate.wire.loose import as_table

TITLES: dict[DefectStatus, str] = {
    "new": "Only the candidate fails",
    "known": "Known failures",
    "shared": "Both fail",
    "mended": "Only the baseline fails",
}
Entry = tuple[str, str]
"""A label, and its text."""
_CHUNKS = "the stream's chunks"
_TESTS_LISTED = 20


def described(defect: DefectGroup) -> str:
    where = f"{len(defect.tests)} test(s); smallest at {defect.tests[0]}"
    return f"{defect.fault}: {defect.kind}, in {where}" if defect.kind else f"{defect.fault}: {where}"


def example(defect: DefectGroup, manifest: Manifest) -> DefectExample:
    key, detail = defect.tests[0], defect.instances[0].detail
    return DefectExample(defect=defect.summary(), test=str(key), detail=detail, rerun=manifest.rerun_command(key))


def of_defects(
    defects: Sequence[DefectGroup], pairs: Sequence[Pair], manifest: Manifest, details: Details
) -> BugReports:
    by_key, reports = {pair.key: pair for pair in pairs}, {}
    for defect in defects:
        smallest, *others = defect.tests
        entries = of_pair(by_key[smallest], manifest, details)
        if others:
            more = f", and {len(others) - _TESTS_LISTED} more" if others[_TESTS_LISTED:] else ""
            entries.append(("also in", ", ".join(key.task for key in others[:_TESTS_LISTED]) + more))
        title = "The candidate fails" if defect.status == "new" and not manifest.baseline else TITLES[defect.status]
        reports[f"{title}: {described(defect)}"] = {smallest: entries}
    return reports


def of_pair(pair: Pair, manifest: Manifest, details: Details) -> list[Entry]:
    """All that a parser's author needs to know of one test."""
    transcripts = {role: details.transcript(role, pair.key) for role in manifest.roles}
    entries = [entry for entry in transcripts["candidate"].evidence.items() if entry[0] != _CHUNKS]
    for role, transcript in transcripts.items():
        name = manifest.arm(role).name
        for label, text in transcript.evidence.items():
            if label not in ("request", _CHUNKS) and (label, text) not in entries:
                entries.append((f"{label}, on {name}", text))
        entries += _of_arm(pair, role, name, transcript)
    inputs = [turn.engine for transcript in transcripts.values() for turn in transcript.turns[:1] if turn.engine]
    lacks_text = any(each.fault.kind == TEXT_IS_MISSING for side in pair.sightings.values() for each in side)
    if len(inputs) == 2 and lacks_text:
        entries += [("the prompts differ", fault.detail) for fault in prompt_differences(*inputs)]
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
