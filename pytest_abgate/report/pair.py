"""One pair in words, and as rows for the views that show both conversations."""

import itertools
from dataclasses import dataclass

from pytest_abgate.diagnose.pairs import Pair, side_by_side
from pytest_abgate.records import ROLES, Role, Turn
from pytest_abgate.report.text import one_line
from pytest_abgate.results.coverage import NOT_RUN, unscored_causes
from pytest_abgate.results.pairs import Results
from pytest_abgate.scoring.explanation import call_text


def reward_text(reward: float | None) -> str:
    return "unscored" if reward is None else f"{reward:g}"


def headline(pair: Pair, results: Results) -> str:
    """Sum up a pair in one line that is safe to print."""
    names = {role: results.manifest.arm(role).name for role in results.manifest.roles}
    if causes := unscored_causes(pair, results.records):
        known = [f"unscored on {names[role]}: {cause}" for role, cause in causes.items() if cause != NOT_RUN]
        if idle := [names[role] for role, cause in causes.items() if cause == NOT_RUN]:
            why = f": {results.records.ending.reason}" if results.records.ending else ""
            known.append(f"{NOT_RUN} on {' or '.join(idle)}{why}" if len(idle) < len(names) else f"{NOT_RUN}{why}")
        return one_line("; ".join(known))
    if own := results.scoring.headline(pair):
        return one_line(own)
    rewards = ", ".join(f"{names[role]} {reward_text(pair.reward(role))}" for role in names)
    status = results.scoring.status(pair)
    if not pair.cause:
        return one_line(f"{status or pair.outcome}: {rewards}")
    if status:
        return one_line(f"{status} failure: {pair.cause.name}: {pair.cause.detail}")
    turn = f" at turn {pair.cause.turn}" if pair.cause.turn else ""
    return one_line(f"{rewards}: {pair.cause.name}{turn}")


def why_no_turn(pair: Pair, role: Role) -> str:
    """What a view says where an arm has no turn."""
    if pair.episode(role) is None:
        return "It has not run this pair."
    return "Its episode had ended." if pair.reward(role) is not None else "Its episode was cut short."


def explanation(pair: Pair, results: Results) -> list[str]:
    """The scoring's explanation of a pair, as lines that are safe to print."""
    return [one_line(line) for line in results.scoring.explanation(pair, results.records)]


def explanation_with_rerun(pair: Pair, results: Results) -> list[str]:
    """The explanation, which for a pair that went wrong ends with the command that reruns it."""
    lines = explanation(pair, results)
    is_a_reported_case = bool(lines and results.scoring.status(pair))
    if results.manifest.rerun and (pair.outcome in ("lost", "unscored") or is_a_reported_case):
        lines.append(one_line(f"rerun: {results.manifest.rerun_command(pair.key)}"))
    return lines


@dataclass(frozen=True)
class Row:
    """One turn of both conversations, side by side."""

    number: int
    baseline: Turn | None
    candidate: Turn | None
    shared: bool
    """Whether the arms had not parted yet, and neither shows a fault."""
    diverges: bool


def rows(pair: Pair, results: Results) -> list[Row]:
    if (players := results.manifest.players) != ROLES:
        turns = results.records.transcript(players[0], pair.key).turns if players else ()
        return [
            Row(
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
        Row(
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
            *(("call", call_text(c)) for c in reply.calls),
        ]
        parts += [part for part in said if part[1]]
    if turn.error and not turn.faults:
        parts.append(("error", turn.error))
    return parts + [("fault", f"{fault.name}: {fault.detail}") for fault in turn.faults]
