"""The cross-check of one turn: both frontends' readings go in, and their differences come out."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pytest_abgate.diagnose import checks
from pytest_abgate.diagnose.cross_check.alone import plain_misreadings
from pytest_abgate.diagnose.cross_check.prompts import PROMPT_CHANGED, prompt_changes, without_dates
from pytest_abgate.diagnose.cross_check.replies import differing_parts, misreadings
from pytest_abgate.diagnose.cross_check.settings import settings_changes
from pytest_abgate.diagnose.cross_check.written import Written
from pytest_abgate.diagnose.failed_requests import HTTP_ERROR
from pytest_abgate.diagnose.fault_type import REASONING_PARSER, TOOL_PARSER, FaultType
from pytest_abgate.records import ROLES, Exchange, Fault, Reply, Request, Role, TurnTokens, other
from pytest_abgate.wire import WIRES

REPLY_DIFFERS = FaultType(
    "reply_differs",
    meaning="The frontends read the same output differently, and neither reading is plainly wrong",
    advice=f"{REASONING_PARSER} and {TOOL_PARSER}",
    decides=False,
)
_STREAMED = ", when streamed"


@dataclass(frozen=True)
class Decoder:
    """What the cross-check has to know of the recorded model."""

    decode: Callable[[Iterable[int]], str]
    end_ids: Collection[int] = ()
    date_formats: Collection[str] = ()
    """The formats in which the chat template writes the current date."""

    def differ_only_in_date(self, first: TurnTokens, second: TurnTokens) -> bool:
        texts = self.decode(first.prompt), self.decode(second.prompt)
        return texts[0] != texts[1] and self.undated(first) == self.undated(second)

    def undated(self, tokens: TurnTokens) -> str:
        return without_dates(self.decode(tokens.prompt), tokens.day, self.date_formats)

    def same_prompt(self, first: TurnTokens, second: TurnTokens) -> bool:
        return first.prompt == second.prompt or self.differ_only_in_date(first, second)


class Reading(NamedTuple):
    """What one frontend made of a recorded turn."""

    reply: Reply | str
    """The reply, or else the error."""
    tokens: TurnTokens | None
    """What its engine got, or None if the request never reached the engine."""


Readings = Mapping[Role, Reading]


class Found(NamedTuple):
    """One difference in a turn. `arm` is the arm that is proven to be at fault, or None for a finding."""

    part: Literal["prompt", "settings", "reply"]
    arm: Role | None
    fault: Fault
    is_shared: bool = False
    """Whether both frontends have this fault."""


@dataclass
class TurnCheck:
    """Compares readings of one recorded turn. The request is parsed, and the ids decoded, only if something differs."""

    exchange: Exchange
    recorded: TurnTokens
    decoder: Decoder

    @functools.cached_property
    def request(self) -> Request:
        return WIRES[self.exchange.wire].read_request(self.exchange.request)

    @functools.cached_property
    def recorded_reply(self) -> Reply | None:
        wire = WIRES[self.exchange.wire]
        return (wire.read_stream if self.request.streamed else wire.read_reply)(self.exchange.response)

    @functools.cached_property
    def was_cut(self) -> bool:
        return self.recorded_reply is not None and checks.was_cut(self.request, self.recorded_reply)

    @functools.cached_property
    def written(self) -> Written:
        decode = self.decoder.decode
        end_token = decode([last for last in self.recorded.output[-1:] if last in self.decoder.end_ids])
        return Written.of(decode(self.recorded.output), self.request, decode(self.recorded.prompt[-16:]), end_token)

    def differences(self, whole: Readings, streamed: Readings) -> list[Found]:
        """Find how the frontends differ. An arm that is taken from the recording has only one of the two readings."""
        first, second = (streamed, whole) if self.request.streamed else (whole, streamed)
        found = list(self._compare(first))
        if second:
            seen = {(each.fault.name, each.fault.kind) for each in found}
            # A stream and a whole reply may differ by right, so across the two nothing is proven.
            is_like_for_like = second.keys() == first.keys()
            suffix = _STREAMED if second is streamed else ""
            for part, arm, fault, _ in self._compare({**first, **second}):
                if (fault.name, fault.kind) not in seen:
                    fault = fault.model_copy(update={"kind": f"{fault.kind}{suffix}"})
                    found.append(Found(part, arm if is_like_for_like else None, fault))
        return found

    def shared_faults(self, whole: Readings, streamed: Readings) -> Iterator[Found]:
        """Find the faults that both frontends plainly have, which no comparison shows."""
        seen = set()
        for readings, suffix in ((whole, ""), (streamed, _STREAMED)):
            replies = [readings[role].reply for role in ROLES if role in readings]
            answered = [reply for reply in replies if isinstance(reply, Reply)]
            if len(answered) < len(ROLES) or self.was_cut:
                continue
            baseline, candidate = (
                {each.kind: each for each in plain_misreadings(self.written, reply)} for reply in answered
            )
            for kind, fault in candidate.items():
                if kind in baseline and kind not in seen:
                    seen.add(kind)
                    yield Found(
                        "reply", "candidate", fault.model_copy(update={"kind": f"{kind}{suffix}"}), is_shared=True
                    )

    def _compare(self, readings: Readings) -> Iterator[Found]:
        baseline, candidate = (readings[role].tokens for role in ROLES)
        has_one_grammar = True
        if baseline and candidate:
            yield from (Found("prompt", "candidate", fault) for fault in self._prompt_changes(baseline, candidate))
            if baseline.settings is not None and candidate.settings is not None:
                changes = settings_changes(baseline.settings, candidate.settings, self.decoder.end_ids)
                yield from (Found("settings", None, fault) for fault in changes)
                has_one_grammar = baseline.settings.get("grammar") == candidate.settings.get("grammar")
        for arm, fault in self._reply_differences({role: each.reply for role, each in readings.items()}):
            # An engine may refuse what another grammar allowed, and a forced call takes the form of its own grammar.
            rests_on_grammar = fault.name == HTTP_ERROR.name or self.request.tool_choice in ("required", "named")
            yield Found("reply", arm if has_one_grammar or not rests_on_grammar else None, fault)

    def _prompt_changes(self, baseline: TurnTokens, candidate: TurnTokens) -> list[Fault]:
        if self.decoder.same_prompt(baseline, candidate):
            return []
        own_texts = WIRES[self.exchange.wire].own_texts(self.exchange.request)
        if changes := prompt_changes(self.decoder.undated(baseline), self.decoder.undated(candidate), own_texts):
            return changes
        pairs = enumerate(zip(baseline.prompt, candidate.prompt, strict=False))
        place = next((place for place, (first, second) in pairs if first != second), len(baseline.prompt))
        first, second = (
            [self.decoder.decode([token]) for token in each.prompt[max(place - 2, 0) : place + 4]]
            for each in (baseline, candidate)
        )
        detail = f"the baseline's engine got the tokens {first}, and the candidate's {second}"
        return [Fault(name=PROMPT_CHANGED.name, kind="the same text has other token ids", detail=detail)]

    def _reply_differences(self, replies: Mapping[Role, Reply | str]) -> Iterator[tuple[Role | None, Fault]]:
        answered = {role: reply for role, reply in replies.items() if isinstance(reply, Reply)}
        if len(answered) < len(ROLES):
            for role in replies.keys() - answered.keys():
                yield (
                    role,
                    Fault(name=HTTP_ERROR.name, kind="a turn was answered with an error", detail=str(replies[role])),
                )
            return
        yield from self._bad_ids(answered)
        if not (parts := differing_parts(*answered.values())):
            return
        detail = f"the replies differ in their {' and '.join(parts)}"
        if self.was_cut:
            yield None, Fault(name="truncated", kind="output that the limit cut was read differently", detail=detail)
            return
        is_proven = False
        for role in ROLES:
            for fault in misreadings(self.written, answered[role], answered[other(role)]):
                is_proven = True
                yield role, fault
        if not is_proven:
            yield None, Fault(name=REPLY_DIFFERS.name, kind=f"in the {parts[0]}", detail=detail)

    def _bad_ids(self, replies: Mapping[Role, Reply]) -> Iterator[tuple[Role | None, Fault]]:
        """Find call ids that only one frontend leaves out or repeats. Some models write the ids themselves."""
        seen = {role: checks.bad_call_id.seen_in(self.request, reply) for role, reply in replies.items()}
        for role, detail in seen.items():
            if detail and not seen[other(role)] and replies[other(role)].calls:
                is_the_models = all(call.id and call.id in self.written.text for call in replies[role].calls)
                fault = Fault(name="bad_call_id", kind="a call's id is missing or repeated", detail=detail)
                yield None if is_the_models else role, fault
