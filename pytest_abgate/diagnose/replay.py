"""Which recorded requests are sent again, in what form, and what their answers show."""

import hashlib
import heapq
import json
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence

from pytest_abgate.diagnose.checks import excerpt
from pytest_abgate.diagnose.contrast import call_meanings, prompt_gap, same_reply
from pytest_abgate.diagnose.fault_type import FaultType
from pytest_abgate.records import Episode, Exchange, Fault, Replayed, ReplayMode, Reply, Sample
from pytest_abgate.wire import WIRES

STREAM_MISMATCH = FaultType(
    "stream_mismatch",
    meaning="The reply that is rebuilt from a stream differs from the whole reply, which itself repeats exactly",
    advice="the candidate's streaming parser",
)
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


def stream_difference(whole: Reply, stream: Reply) -> Fault | None:
    """Name the first way in which a streamed reply differs from the whole reply, or return None."""
    if call_meanings(whole.calls) != call_meanings(stream.calls):
        ours, theirs = (json.dumps(call_meanings(reply.calls), ensure_ascii=False) for reply in (stream, whole))
        detail = f"streamed, the calls are {ours[:160]}; whole, they are {theirs[:160]}"
    elif not same_reply(whole, stream):
        detail = f"streamed, the content is {excerpt(stream.content)}; whole, it is {excerpt(whole.content)}"
    elif whole.reasoning != stream.reasoning:
        detail = f"streamed, the reasoning is {excerpt(stream.reasoning)}; whole, it is {excerpt(whole.reasoning)}"
    elif whole.finish != stream.finish:
        detail = f"streamed, finish_reason is {stream.finish}; whole, it is {whole.finish}"
    else:
        return None
    return Fault(name=STREAM_MISMATCH.name, detail=detail)


def drift_gaps(answers: Iterable[tuple[Replayed, Replayed]]) -> list[tuple[Replayed, int]]:
    """Return each answer of the candidate with its gap in prompt tokens to the control, where both are known."""
    gaps = [(candidate, prompt_gap(control.reply, candidate.reply)) for control, candidate in answers]
    return [(candidate, gap) for candidate, gap in gaps if gap is not None]


def describe_drift(gaps: Sequence[tuple[Replayed, int]]) -> str | None:
    """Says which part of the prompt differs, from how the gap changes along a conversation."""
    drifting = [gap for _, gap in gaps if gap]
    if not drifting:
        return None
    counted = (
        f"prompt_drift: {len(drifting)} of {len(gaps)} replayed requests have other prompt tokens on the candidate"
    )
    plain = [(answer, gap) for answer, gap in gaps if answer.mode != "reasoning"]
    # A domain has one system text and one set of tools, so only history can make its gap vary.
    per_domain = Counter(domain for domain, _ in {(answer.domain, gap) for answer, gap in plain})
    if any(count > 1 for count in per_domain.values()):
        where = f"the gap grows with the history, to {max(drifting, key=abs):+}, so earlier turns or calls are"
    elif any(gap for _, gap in plain):
        where = f"the gap is constant, about {statistics.median_low(drifting):+}, so the system text or the tools are"
    else:
        where = "only those with earlier reasoning do, so that is"
    return f"{counted}; {where} rendered differently; check the candidate's chat template"
