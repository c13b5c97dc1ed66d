"""Explains a pair of conversations in words: where they parted, and what each lost its reward to."""

import json
from collections.abc import Callable, Iterator, Mapping

from pytest_abgate.records import Call, Manifest, Role, Turn
from pytest_abgate.verdict.pairs import Divergence, Pair

_LONGEST_REPLY = 400


def call_text(call: Call) -> str:
    """A call as `name(arguments)`."""
    return f"{call.name}({call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)})"


def explain_conversation(pair: Pair, manifest: Manifest, advice: Callable[[str], str | None]) -> list[str]:
    """The lines of a pair's explanation. `advice` says what to check for a fault."""
    names = {role: manifest.arm(role).name for role in manifest.roles}
    lines = list(_divergence(pair.divergence, names)) if pair.divergence else []
    detail = pair.cause.detail if pair.cause else ""
    if pair.cause and detail:
        check = advice(pair.cause.name)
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
    return " ".join([*parts, *map(call_text, turn.reply.calls)]) or "(nothing)"
