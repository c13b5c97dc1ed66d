"""Which recorded requests are sent again, in what form, and what their answers show."""

import hashlib
import heapq
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pytest_abgate.judge.checks import UNPARSED_CALL_FAULTS, excerpt
from pytest_abgate.judge.contrast import LOST_CALL, prompt_gap
from pytest_abgate.judge.fault_type import FaultType
from pytest_abgate.judge.replies import call_meanings, misreadings
from pytest_abgate.judge.triggers import STREAMED
from pytest_abgate.records import Episode, Exchange, Fault, Replayed, ReplayMode, Reply, Request, Sample
from pytest_abgate.stats.significance import p_value
from pytest_abgate.wire import WIRES

STREAM_MISMATCH = FaultType(
    "stream_mismatch",
    meaning="A replayed stream differs from the whole reply. In `known_faults`, it stands for any fault of that kind",
    advice="the candidate's streaming parser",
)
_STREAM_ALPHA = 0.002
"""The chance that we take the streams of a faithful arm, which does not repeat itself, for faulty."""
_EXPLAIN_A_LOST_CALL = (*UNPARSED_CALL_FAULTS, "empty_reply", LOST_CALL.name)
# τ² never streams and never sends reasoning back, so a share of the sample does each.
_MODES: tuple[ReplayMode, ...] = ("whole", "stream", "reasoning", "whole")
_STAND_IN_REASONING = "Let me work out what to do next."


def draw(episodes: Iterable[Episode], size: int) -> list[Sample]:
    """Draw a sample of the baseline's answered requests. The same episodes always give the same sample."""
    # The request on which an episode ended may be one that no arm can answer.
    requests = []
    for episode in episodes:
        if episode.reward is not None:
            last = episode.turns - 1 if episode.blame == "arm" else episode.turns
            requests += [(episode.key, turn) for turn in range(1, last + 1)]
    # A request's hash depends on no other request, so the shards' samples together hold the whole leg's sample.
    chosen = heapq.nsmallest(size, ((hashlib.sha256(json.dumps(each).encode()).digest(), each) for each in requests))
    return sorted(Sample(key, turn, _MODES[lot[-1] % len(_MODES)]) for lot, (key, turn) in chosen)


def request_for(sample: Sample, exchanges: Sequence[Exchange], model: str) -> str:
    """The body of the sample's request, not streamed. `exchanges` are its episode's calls to the arm."""
    recorded = exchanges[sample.turn - 1]
    wire = WIRES[recorded.wire]
    body = wire.for_model(recorded.request, model)
    if sample.mode != "reasoning":
        return body
    earlier = [WIRES[each.wire].read_reply(each.response) or Reply() for each in exchanges[: sample.turn - 1]]
    return wire.with_reasoning(body, [reply.reasoning or _STAND_IN_REASONING for reply in earlier])


class StreamCheck(NamedTuple):
    """How a streamed reply and a second whole reply each compare with the first whole reply."""

    mismatch: Fault | None = None
    """The fault, if only the stream differs."""
    unrepeated: bool = False
    """Whether only the second whole reply differs. For a faithful arm, that is as likely as a mismatch."""


def check_stream(request: Request, whole: Reply, stream: Reply, again: Reply) -> StreamCheck:
    """Find the first part in which just one of `stream` and `again` differs from `whole`."""
    for (part, first), streamed, second in zip(
        _parts(whole).items(), _parts(stream).values(), _parts(again).values(), strict=True
    ):
        if streamed != first and second == first:
            name = next(misreadings(request, stream, whole)).fault.name
            detail = f"streamed, the {part} is {excerpt(streamed)}; whole, it is {excerpt(first)}"
            return StreamCheck(mismatch=Fault(name=name, detail=detail, trigger=(STREAMED,)))
        if streamed == first and second != first:
            return StreamCheck(unrepeated=True)
    return StreamCheck()


def is_a_mismatch(fault: Fault) -> bool:
    """Whether a fault was found by holding a stream against the same arm's whole reply."""
    return STREAMED in fault.trigger or fault.name == STREAM_MISMATCH.name


def _parts(reply: Reply) -> dict[str, str]:
    return {
        "list of calls": " ".join(f"{name}({arguments})" for name, arguments in call_meanings(reply.calls)),
        "content": reply.content,
        "reasoning": reply.reasoning,
        "finish reason": reply.finish or "",
    }


def lost_its_calls(answer: Replayed) -> bool:
    """Whether the recorded reply had calls, and this one has none."""
    return answer.changed and answer.reply is not None and not answer.reply.calls


def replay_faults(answers: Sequence[Replayed]) -> Iterator[tuple[Replayed, Fault]]:
    """Yield the faults that count among all the answers of one arm."""
    streams_count = _streams_differ_beyond_chance(answers)
    for answer in answers:
        for fault in answer.faults:
            if streams_count or not is_a_mismatch(fault):
                yield answer, fault
        if lost_its_calls(answer) and not any(fault.name in _EXPLAIN_A_LOST_CALL for fault in answer.faults):
            was_cut = any(fault.name == "truncated" for fault in answer.faults)
            seen = "the token limit cut the reply before any call" if was_cut else "no call"
            yield answer, Fault(name=LOST_CALL.name, detail=f"{seen}, where the recorded reply had one")


def _streams_differ_beyond_chance(answers: Sequence[Replayed]) -> bool:
    """Whether an arm's streams differ from its whole replies more often than those differ from each other."""
    if not any(answer.unrepeated for answer in answers):
        return True
    balance: Counter[tuple[str, str]] = Counter()
    for answer in answers:
        mismatched = any(map(is_a_mismatch, answer.faults))
        balance[answer.key.task_key] += int(answer.unrepeated) - int(mismatched)
    return p_value(list(balance.values())) <= _STREAM_ALPHA


def drift_gaps(answers: Iterable[tuple[Replayed, Replayed]]) -> list[tuple[Replayed, int]]:
    """Return each answer of the candidate with its gap in prompt tokens to the control, where both are known."""
    gaps = [(candidate, prompt_gap(control.reply, candidate.reply)) for control, candidate in answers]
    return [(candidate, gap) for candidate, gap in gaps if gap is not None]
