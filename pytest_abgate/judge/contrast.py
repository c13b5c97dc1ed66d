"""The faults that show only beside another reply to the same request.

Two replies may differ because the model chose differently, which is nobody's fault. So each rule here needs a
frontend's signature, and reads the same with the arms swapped.
"""

import os.path
from collections.abc import Callable, Collection
from typing import NamedTuple

from pytest_abgate.errors import counted
from pytest_abgate.json_text import arguments_of
from pytest_abgate.judge import markup
from pytest_abgate.judge.arguments import alterations
from pytest_abgate.judge.checks import excerpt
from pytest_abgate.judge.fault_type import TOOL_PARSER, FaultType
from pytest_abgate.judge.replies import call_meanings, lost_call
from pytest_abgate.records import Fault, Reply, Request, Turn

LOST_CALL = FaultType(
    "lost_call",
    meaning="The same generated tokens gave fewer calls than on the other arm, or a replayed turn lost all its calls",
    advice=TOOL_PARSER,
)
PROMPT_DRIFT = FaultType(
    "prompt_drift",
    meaning="The same request became another prompt, or another number of prompt tokens, than on the baseline",
    advice="how the candidate turns a request into a prompt",
    decides=False,
)
_TELLING_REASONING = 20
"""The fewest characters of reasoning that prove a leak. Shorter reasoning could be in the content by chance."""


def same_reply(first: Reply, second: Reply) -> bool:
    """Whether two replies have the same content and calls. Their reasoning may differ."""
    return first.content == second.content and call_meanings(first.calls) == call_meanings(second.calls)


def _lost(reply: Reply, beside: Reply, said: str) -> Fault | None:
    # A call that the other arm merely doubled is not one that this arm lost.
    if _generated_alike(reply, beside) and len(reply.calls) < len(set(call_meanings(beside.calls))):
        calls = counted(len(reply.calls), "call")
        seen = f"{calls}, where the same {reply.completion_tokens} tokens gave {len(beside.calls)}"
        return Fault(name=lost_call(Request(tools=None), reply, beside).name, detail=seen)
    return None


def _altered(reply: Reply, beside: Reply, said: str) -> Fault | None:
    is_alike = _generated_alike(reply, beside)
    for call, other in zip(reply.calls, beside.calls, strict=False):
        ours, theirs = arguments_of(call), arguments_of(other)
        if call.name == other.name and ours is not None and theirs is not None:
            if is_alike and ours.keys() < theirs.keys() and theirs | ours == theirs:
                lost = ", ".join(key for key in theirs if key not in ours)
                return Fault(name="altered_value", detail=f"{call.name} came back without {lost}")
            for found in alterations(ours, theirs, call.name, said, is_one_output=is_alike):
                return Fault(name="altered_value", detail=found)
    if is_alike and reply.content != beside.content and beside.content.startswith(reply.content):
        seen = f"the content is {excerpt(reply.content)}, where the same tokens gave {excerpt(beside.content)}"
        is_unexplained = len(reply.calls) == len(beside.calls) and (reply.content or reply.calls)
        return Fault(name="altered_value", detail=seen) if is_unexplained else None
    return None


def _generated_alike(reply: Reply, beside: Reply) -> bool:
    """Whether the model most likely wrote the same for both replies: the same reasoning, and as many tokens."""
    counted = reply.completion_tokens is not None and reply.completion_tokens == beside.completion_tokens
    call_start = markup.whole_call_at(reply.reasoning)
    thoughts = (reply.reasoning, reply.reasoning[:call_start].strip())
    return counted and beside.reasoning in thoughts and reply.finish != "length"


def _leaked(reply: Reply, beside: Reply, said: str) -> Fault | None:
    thought = beside.reasoning
    if len(thought) >= _TELLING_REASONING and thought in reply.content and thought not in beside.content:
        seen = f"the content holds what should be reasoning: {excerpt(thought)}"
        return Fault(name="reasoning_in_content", detail=seen)
    return None


class _Rule(NamedTuple):
    """A check that compares a reply with the other arm's, and the faults that make it needless or unsound."""

    check: Callable[[Reply, Reply, str], Fault | None]
    covered_by: Collection[str]
    """The check is skipped if the reply has one of these faults, which say the same more exactly."""
    spoiled_by: Collection[str] = ()
    """The check is skipped if the other reply has one of these faults, which make it unfit to compare with."""


_RULES = (
    _Rule(
        _altered,
        ("altered_value", "schema_mismatch"),
        ("altered_value", "schema_mismatch", "markup_in_content", "reasoning_in_content"),
    ),
    _Rule(
        _lost,
        (LOST_CALL.name, "call_in_reasoning", "markup_in_content", "empty_reply", "finish_mismatch", "bad_arguments"),
        ("ignored_control", "unknown_tool", "bad_arguments"),
    ),
    _Rule(_leaked, ("reasoning_in_content",)),
)


def contrast(turn: Turn, beside: Turn, said: str = "") -> tuple[Fault, ...]:
    """Return the turn's own faults, and those that it shows beside the other arm's turn.

    `said` is all that the user and the tools have said so far.
    """
    if turn.exact or not turn.reply or not beside.reply:
        return turn.faults
    ours, theirs = ({fault.name for fault in each.faults} for each in (turn, beside))
    found = []
    for rule in _RULES:
        applies = ours.isdisjoint(rule.covered_by) and theirs.isdisjoint(rule.spoiled_by)
        if applies and (fault := rule.check(turn.reply, beside.reply, said)):
            found.append(fault)
    return (*turn.faults, *found)


def prompt_gap(baseline: Reply | None, candidate: Reply | None) -> int | None:
    """Return how many more prompt tokens the candidate counted, or None if either reply has no count."""
    if not baseline or not candidate or baseline.prompt_tokens is None or candidate.prompt_tokens is None:
        return None
    return candidate.prompt_tokens - baseline.prompt_tokens


def prompt_drift(baseline: Turn, candidate: Turn) -> Fault | None:
    """Find whether one request became two prompts, where nothing more exact is going to compare them."""
    if all(turn.engine and turn.engine.prompt is not None for turn in (baseline, candidate)):
        return None
    if baseline.prompt is None or candidate.prompt is None:
        gap = prompt_gap(baseline.reply, candidate.reply)
        if not gap:
            return None
        return Fault(name=PROMPT_DRIFT.name, detail=f"{gap:+} prompt tokens for the same first request")
    if baseline.prompt == candidate.prompt:
        return None
    common = os.path.commonprefix([baseline.prompt, candidate.prompt])  # noqa: RUF071 (these are texts, not paths)
    start = max(len(common) - 20, 0)
    ours, theirs = (excerpt(prompt, start, 80) for prompt in (baseline.prompt, candidate.prompt))
    detail = f"the baseline's engine got {ours}, and the candidate's {theirs}"
    return Fault(name=PROMPT_DRIFT.name, detail=detail, kind="the prompts differ")
