"""One pair in words: its outcome, where its two conversations parted, and both of them side by side."""

import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pytest_abgate.records import ROLES, Call, Manifest, Role, Turn
from pytest_abgate.report import logprobs
from pytest_abgate.report.advice import Advice
from pytest_abgate.report.bug_reports import Entry, case_report_of, explain_check
from pytest_abgate.report.findings import why_skipped
from pytest_abgate.report.text import one_line
from pytest_abgate.verdict.coverage import NOT_RUN, unscored_causes
from pytest_abgate.verdict.outcomes import Results
from pytest_abgate.verdict.pairs import Divergence, Pair, side_by_side
from pytest_abgate.verdict.speed import throughputs

_LONGEST_REPLY = 400


def reward_text(reward: float | None) -> str:
    return "unscored" if reward is None else f"{reward:g}"


def headline(pair: Pair, results: Results) -> str:
    """Sum up a pair in one line that is safe to print."""
    names = {role: results.manifest.arm(role).name for role in results.manifest.roles}
    if why := results.records.why_unusable(pair.key):
        return one_line(f"not checked: {why}")
    if causes := unscored_causes(pair, results.records):
        known = [f"unscored on {names[role]}: {cause}" for role, cause in causes.items() if cause != NOT_RUN]
        if idle := [names[role] for role, cause in causes.items() if cause == NOT_RUN]:
            why = f": {results.records.ending.reason}" if results.records.ending else ""
            known.append(f"{NOT_RUN} on {' or '.join(idle)}{why}" if len(idle) < len(names) else f"{NOT_RUN}{why}")
        return one_line("; ".join(known))
    if pair.outcome == "skipped":
        return one_line(why_skipped(pair, results.manifest))
    if results.engine_check:
        request = results.engine_check.requests.get(pair.key)
        measured = logprobs.headline(request) if request else "its logprobs are missing or damaged"
        return one_line(pair.cause.detail if pair.cause else measured)
    if results.manifest.rules.idle or results.manifest.rules.requests:
        return one_line(_of_a_checked_pair(pair))
    rewards = ", ".join(f"{names[role]} {reward_text(pair.reward(role))}" for role in names)
    status = pair.status
    if not pair.cause:
        return one_line(f"{status or pair.outcome}: {rewards}")
    if status:
        return one_line(f"{status}{'' if status == 'changed' else ' failure'}: {pair.cause.name}: {pair.cause.detail}")
    turn = f" at turn {pair.cause.turn}" if pair.cause.turn else ""
    return one_line(f"{rewards}: {pair.cause.name}{turn}")


def _of_a_checked_pair(pair: Pair) -> str:
    if pair.cause:
        what = "changed" if pair.status == "changed" else f"{pair.status} defect"
        return f"{what} at turn {pair.cause.turn}: {pair.cause.name}: {pair.cause.kind}"
    if pair.refusal:
        return f"both arms refuse it: {pair.refusal}"
    if pair.check is None:
        return "both arms answer it"
    if pair.check.agrees:
        return f"the frontends agree on all {pair.check.turns} turns"
    return "the frontends differ, but in nothing that counts against the candidate"


def why_no_turn(pair: Pair, role: Role) -> str:
    """What a view says where an arm has no turn."""
    if pair.episode(role) is None:
        return "It has not run this pair."
    return "Its episode had ended." if pair.reward(role) is not None else "Its episode was cut short."


def explanation(pair: Pair, results: Results, *, with_its_check: bool = True) -> list[str]:
    """Say where the arms parted, and what each lost its reward to, in lines that are safe to print."""
    checked = explain_check(pair, results.records) if with_its_check else ()
    return [one_line(line) for line in (*_explanation(pair, results), *checked)]


def _explanation(pair: Pair, results: Results) -> Iterator[str]:
    manifest = results.manifest
    if manifest.rules.logprobs or (manifest.rules.cases and pair.status):
        yield from (f"{label}: {text}" for label, text in case_report(pair, results))
        return
    for role in manifest.roles:
        if (episode := pair.episode(role)) and episode.repeats:
            yield f"{manifest.arm(role).name}'s repeats: {', '.join(f'{each:,.1f}' for each in throughputs(episode))}"
    if not manifest.rules.idle and not manifest.rules.requests:
        yield from _explain_conversation(pair, manifest, Advice(manifest))


def case_report(pair: Pair, results: Results) -> list[Entry]:
    """A conformance test that went wrong, or a request's logprobs, as labelled texts. It is empty for other pairs."""
    if results.engine_check:
        request = results.engine_check.requests.get(pair.key)
        return logprobs.entries(request, results.manifest) if request else []
    has_something = results.manifest.rules.cases and pair.status not in (None, "exact", "skipped")
    return case_report_of(pair, results.records) if has_something else []


def explanation_with_rerun(pair: Pair, results: Results) -> list[str]:
    """The explanation, which for a pair that went wrong ends with the command that reruns it."""
    lines = explanation(pair, results)
    is_a_reported_case = bool(lines and pair.status)
    if results.manifest.rerun and (pair.outcome in ("lost", "unscored") or is_a_reported_case):
        lines.append(one_line(f"rerun: {results.manifest.rerun_command(pair.key)}"))
    return lines


@dataclass(frozen=True)
class TurnRow:
    """One turn of both conversations, side by side."""

    number: int
    baseline: Turn | None
    candidate: Turn | None
    shared: bool
    """Whether the arms had not parted yet, and neither shows a fault."""
    diverges: bool


def rows(pair: Pair, results: Results) -> list[TurnRow]:
    if (players := results.manifest.players) != ROLES:
        turns = results.records.transcript(players[0], pair.key).turns if players else ()
        return [
            TurnRow(
                number,
                turn if "baseline" in players else None,
                turn if "candidate" in players else None,
                shared=True,
                diverges=False,
            )
            for number, turn in enumerate(turns, start=1)
        ]
    left, right, index = side_by_side(*(results.records.transcript(role, pair.key).turns for role in ROLES))
    # An episode that is missing, or was cut short from outside, has not parted from the other.
    is_whole = pair.outcome not in ("unscored", "skipped")
    return [
        TurnRow(
            number + 1,
            ours,
            theirs,
            shared=(index is None or number < index) and not any(turn and turn.faults for turn in (ours, theirs)),
            diverges=is_whole and number == index,
        )
        for number, (ours, theirs) in enumerate(itertools.zip_longest(left, right))
    ]


def turn_parts(turn: Turn | None) -> list[tuple[str, str]]:
    """Split a turn into labelled texts: what came in, the reply's parts, and any error or faults."""
    if turn is None:
        return []
    parts = [(message.role, message.content) for message in turn.incoming]
    if reply := turn.reply:
        said = [
            ("model", turn.served_by or ""),
            ("reasoning", reply.reasoning),
            ("agent", reply.content),
            *(("call", _call_text(c)) for c in reply.calls),
        ]
        parts += [part for part in said if part[1]]
    if turn.error and not turn.faults:
        parts.append(("error", turn.error))
    return parts + [("fault", f"{fault.name}: {fault.detail}") for fault in turn.faults]


def _call_text(call: Call) -> str:
    """A call as `name(arguments)`."""
    return f"{call.name}({call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)})"


def _explain_conversation(pair: Pair, manifest: Manifest, advice: Advice) -> list[str]:
    """The lines of a pair's explanation. `advice` says what to check for a fault."""
    names = {role: manifest.arm(role).name for role in manifest.roles}
    lines = list(_divergence(pair.divergence, names)) if pair.divergence else []
    detail = pair.cause.detail if pair.cause else ""
    if pair.cause and detail:
        check = advice(pair.cause.name, pair.cause.kind)
        lines.append(f"{pair.cause.name}: {detail}; check {check}" if check else f"{pair.cause.name}: {detail}")
    for role, name in names.items():
        episode = pair.episode(role)
        if episode and episode.reward is not None:
            lines += [f"{name} failed {failed}" for failed in episode.failed_checks]
            if episode.cause and not (detail and detail in episode.cause):
                lines.append(f"{name}'s episode ended on {episode.cause}")
    return lines


def _divergence(divergence: Divergence, names: Mapping[Role, str]) -> Iterator[str]:
    given = "" if divergence.by_arms else ", where the arms were not asked the same"
    yield f"first divergence: turn {divergence.turn}{given}"
    turns = {names["baseline"]: divergence.baseline, names["candidate"]: divergence.candidate}
    for name, turn in turns.items():
        yield f"  {name}: {_said(turn)[:_LONGEST_REPLY]}"
    if served := [f"{turn.served_by} on {name}" for name, turn in turns.items() if turn and turn.served_by]:
        yield f"served by {' and by '.join(served)}"


def _said(turn: Turn | None) -> str:
    if turn is None:
        return "(its episode had ended)"
    if turn.reply is None:
        return f"(failed: {turn.error})"
    parts = [json.dumps(turn.reply.content, ensure_ascii=False)] if turn.reply.content else []
    return " ".join([*parts, *map(_call_text, turn.reply.calls)]) or "(nothing)"
