"""One pair in words, and as rows for the views that show both conversations."""

import itertools
import json
from dataclasses import dataclass

from pytest_abgate.diagnose.catalogue import suspect
from pytest_abgate.diagnose.pairs import Pair, side_by_side
from pytest_abgate.diagnose.speed import throughputs
from pytest_abgate.records import ROLES, Call, Turn
from pytest_abgate.report.cases import EXACT, standing
from pytest_abgate.report.coverage import NOT_RUN, unscored_causes
from pytest_abgate.report.text import one_line
from pytest_abgate.run.results import Results


def call_text(call: Call) -> str:
    return f"{call.name}({call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)})"


def _said(turn: Turn | None) -> str:
    if turn is None:
        return "(its episode had ended)"
    if turn.reply is None:
        return f"(failed: {turn.error})"
    parts = [json.dumps(turn.reply.content, ensure_ascii=False)] * bool(turn.reply.content)
    return " ".join([*parts, *map(call_text, turn.reply.calls)]) or "(nothing)"


def reward_text(reward: float | None) -> str:
    return "unscored" if reward is None else f"{reward:g}"


def headline(pair: Pair, results: Results) -> str:
    """One line, safe to print."""
    names = {role: results.manifest.arm(role).name for role in results.manifest.roles}
    if causes := unscored_causes(pair, results):
        known = [f"unscored on {names[role]}: {cause}" for role, cause in causes.items() if cause != NOT_RUN]
        if results.ending and len(known) < len(causes):
            known.append(f"{NOT_RUN}: {results.ending.reason}")
        return one_line("; ".join(known) or NOT_RUN)
    rewards = ", ".join(f"{names[role]} {reward_text(pair.reward(role))}" for role in names)
    status = standing(pair, results.manifest.rules)
    if not pair.cause:
        return one_line(f"{status or pair.outcome}: {rewards}")
    if status:
        return one_line(f"{status} failure: {pair.cause.name}: {pair.cause.detail}")
    turn = f" at turn {pair.cause.turn}" if pair.cause.turn else ""
    return one_line(f"{rewards}: {pair.cause.name}{turn}")


def explanation(pair: Pair, results: Results) -> list[str]:
    """Lines that say where the arms parted, and what each lost its reward to. They are safe to print."""
    names = {role: results.manifest.arm(role).name for role in results.manifest.roles}
    if status := standing(pair, results.manifest.rules):
        return [one_line(f"{name}: {text}") for name, text in bug_report(pair, results)] * (status != EXACT)
    lines = []
    if divergence := pair.divergence:
        given = "" if divergence.by_arms else ", where the arms were not asked the same"
        lines.append(f"first divergence: turn {divergence.turn}{given}")
        lines += [f"  {names[role]}: {_said(getattr(divergence, role))[:400]}" for role in ROLES]
        turns = {role: getattr(divergence, role) for role in ROLES}
        if served := [f"{turn.served_by} on {names[role]}" for role, turn in turns.items() if turn and turn.served_by]:
            lines.append(f"served by {' and by '.join(served)}")
    if pair.cause and pair.cause.detail:
        advice = suspect(pair.cause.name, results.manifest.candidate.uses)
        remedy = f"; check {advice}" if advice else ""
        lines.append(f"{pair.cause.name}: {pair.cause.detail}{remedy}")
    for role in ROLES:
        if (episode := pair.episode(role)) and episode.reward is not None:
            if episode.repeats:
                lines.append(f"{names[role]}'s repeats: {', '.join(f'{each:,.1f}' for each in throughputs(episode))}")
            lines += [f"{names[role]} failed {check}" for check in episode.failed_checks]
            if episode.cause and not (pair.cause and pair.cause.detail and pair.cause.detail in episode.cause):
                lines.append(f"{names[role]}'s episode ended on {episode.cause}")
    if pair.outcome in ("lost", "unscored") and results.manifest.rerun:
        lines.append(f"rerun: {results.manifest.rerun_command(pair.key)}")
    return [one_line(line) for line in lines]


def bug_report(pair: Pair, results: Results) -> list[tuple[str, str]]:
    """For a conformance case: all that a parser's author needs, by heading. It is not escaped yet."""
    transcripts = {role: results.transcript(role, pair.key) for role in ROLES}
    entries = list(transcripts["candidate"].evidence.items())
    versions = []
    for role, transcript in transcripts.items():
        arm = results.manifest.arm(role)
        entries += [
            (f"{name}, on {arm.name}", text)
            for name, text in transcript.evidence.items()
            if name != "request" and (name, text) not in entries
        ]
        for turn in transcript.turns[:1]:
            reply = (
                turn.reply.model_dump_json(include={"reasoning", "content", "calls", "finish"}) if turn.reply else None
            )
            entries.append((f"{arm.name} gave", reply or str(turn.error)))
        entries += [(f"{arm.name}'s fault", f"{each.fault.name}: {each.fault.detail}") for each in pair.sightings[role]]
        versions += [f"{arm.name}: {program.name} {program.version}" for program in arm.programs if program.version]
    return [
        *entries,
        ("versions", "; ".join(versions) or "unknown"),
        ("rerun", results.manifest.rerun_command(pair.key)),
    ]


@dataclass(frozen=True)
class Row:
    number: int
    baseline: Turn | None
    candidate: Turn | None
    shared: bool
    """The arms had not parted yet, and neither shows a fault."""
    diverges: bool


def rows(pair: Pair, results: Results) -> list[Row]:
    if results.manifest.baseline is None:
        turns = results.transcript("candidate", pair.key).turns
        return [Row(number, None, turn, shared=True, diverges=False) for number, turn in enumerate(turns, start=1)]
    left, right, index = side_by_side(*(results.transcript(role, pair.key).turns for role in ROLES))
    return [
        Row(
            number + 1,
            ours,
            theirs,
            shared=(index is None or number < index) and not any(turn and turn.faults for turn in (ours, theirs)),
            diverges=number == index,
        )
        for number, (ours, theirs) in enumerate(itertools.zip_longest(left, right))
    ]


def turn_parts(turn: Turn | None) -> list[tuple[str, str]]:
    """Who or what each part of a turn is, and its text."""
    if turn is None:
        return []
    parts = [(message.role, message.content) for message in turn.incoming]
    if reply := turn.reply:
        said = [
            ("model", turn.served_by or ""),
            ("reasoning", reply.reasoning),
            ("agent", reply.content),
            *(("call", call_text(c)) for c in reply.calls),
        ]
        parts += [part for part in said if part[1]]
    parts += [("error", turn.error)] if turn.error and not turn.faults else []
    return parts + [("fault", f"{fault.name}: {fault.detail}") for fault in turn.faults]
