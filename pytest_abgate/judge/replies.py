"""Names each way in which a reply differs from the one that was expected. It knows no program."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pytest_abgate.errors import counted
from pytest_abgate.json_text import arguments_of
from pytest_abgate.judge import checks, markup, triggers
from pytest_abgate.judge.arguments import describe_change, typed
from pytest_abgate.judge.checks import excerpt
from pytest_abgate.records import Call, Fault, Reply, Request

TAG = re.compile(r"<[^<>\s]{1,40}>")
"""What may be a special token, which one frontend shows and another hides."""
About = Literal[
    "lost call", "added call", "name", "arguments", "value", "end token", "markup", "misfiled", "text", "finish"
]


class Misreading(NamedTuple):
    """One difference from the expected reply, with what a witness needs in order to confirm it."""

    about: About
    fault: Fault
    calls: tuple[Call, Call] | None = None
    """The call that came back, and the one that was expected."""
    key: str = ""
    """The argument that differs, or else `content` or `reasoning`."""


def call_meanings(calls: tuple[Call, ...]) -> list[tuple[str, str]]:
    """Return each call's name and arguments, in a form that ignores ids, key order and spacing."""
    meanings = []
    for call in calls:
        parsed = arguments_of(call)
        meanings.append((call.name, typed(call.arguments if parsed is None else parsed)))
    return meanings


def are_alike(first: Reply, second: Reply) -> bool:
    """Whether two replies have the same texts, calls and finish reason."""
    texts = [(each.content, each.reasoning, each.finish) for each in (first, second)]
    return texts[0] == texts[1] and call_meanings(first.calls) == call_meanings(second.calls)


def misreadings(request: Request, reply: Reply, expected: Reply, end_token: str = "") -> Iterator[Misreading]:
    """Yield each difference. There is at least one, unless the replies `are_alike`.

    A lost call also shows in the texts and the finish reason, so those are then named only for what else they lose.
    """
    if len(reply.calls) != len(expected.calls):
        yield from _other_number_of_calls(request, reply, expected)
        return
    for call, meant in zip(reply.calls, expected.calls, strict=True):
        yield from _of_a_call(request, call, meant)
    yield from _of_the_texts(request, reply, expected, end_token)
    if reply.finish != expected.finish:
        detail = f"finish_reason is {reply.finish}, not {expected.finish}, with {counted(len(reply.calls), 'call')}"
        yield Misreading("finish", Fault(name="finish_mismatch", kind="the finish reason is wrong", detail=detail))


def _other_number_of_calls(request: Request, reply: Reply, expected: Reply) -> Iterator[Misreading]:
    fewer, more = sorted((reply, expected), key=lambda each: len(each.calls))
    if fewer is reply:
        yield Misreading("lost call", lost_call(request, reply, expected))
    else:
        due = counted(len(expected.calls), "call")
        detail = f"{due} should have come back, and {[call.name for call in reply.calls]} did"
        yield Misreading("added call", Fault(name="altered_value", kind="a call was added", detail=detail))
    for call in fewer.calls:
        if call_meanings((call,))[0] not in call_meanings(more.calls):
            twin = next((each for each in more.calls if each.name == call.name), more.calls[0])
            yield from _of_a_call(request, *((call, twin) if fewer is reply else (twin, call)))
    # The side with fewer calls may hold the others' markup, and may have filed either text under the other.
    for part in ("content", "reasoning"):
        if not is_within(getattr(more, part), fewer.reasoning + fewer.content):
            kind = f"some of the {part} was dropped" if fewer is reply else f"the {part} was changed"
            detail = f"the {part} is {excerpt(getattr(reply, part))}, not {excerpt(getattr(expected, part))}"
            yield Misreading("text", Fault(name="altered_value", kind=kind, detail=detail), key=part)


def lost_call(request: Request, reply: Reply, expected: Reply) -> Fault:
    """Name the loss of a call by where the call went."""
    start = markup.whole_call_at(reply.reasoning)
    if start is not None and reply.reasoning != expected.reasoning:
        detail = f"its reasoning holds {excerpt(reply.reasoning, start)}"
        return Fault(name="call_in_reasoning", kind="a call was filed as reasoning", detail=detail)
    if request.forces_a_call and reply.reasoning.startswith(("{", "[")):
        return Fault(name="call_in_reasoning", kind="a forced call was filed as reasoning", detail=_no_parser(reply))
    if start is None and (seen := checks.call_in_reasoning.seen_in(request, reply)):
        return Fault(name="call_in_reasoning", kind="a call was filed as reasoning", detail=seen)
    if reply.content != expected.content and (seen := checks.call_markup_in(request, reply.content)):
        return Fault(name="markup_in_content", kind="a call was left in the content", detail=seen)
    detail = f"{counted(len(expected.calls), 'call')} should have come back, and {len(reply.calls)} did"
    return Fault(name="lost_call", kind="a call was dropped", detail=detail)


def _of_a_call(request: Request, call: Call, meant: Call) -> Iterator[Misreading]:
    calls, got, due = (call, meant), arguments_of(call), arguments_of(meant)
    if call.name != meant.name:
        detail = f"{meant.name} was due, and {excerpt(call.name)} came back"
        yield Misreading("name", Fault(name="unknown_tool", kind="the calls have other names", detail=detail), calls)
    if got is None or due is None:
        if typed(call.arguments) != typed(meant.arguments):
            detail = f"{call.name}'s arguments came back as {typed(call.arguments)[:120]}"
            fault = Fault(name="bad_arguments", kind="the arguments are not a JSON object", detail=detail)
            if got is not None:
                fault = Fault(name="altered_value", kind="broken arguments were repaired", detail=detail)
            yield Misreading("arguments", fault, calls)
        return
    for key in {**due, **got}:
        was, now = (typed(each[key]) if key in each else "nothing" for each in (due, got))
        if was == now:
            continue
        trigger: tuple[str, ...] = ()
        if key in due and key in got:
            kind, trigger = describe_change(due[key], got[key]), tuple(triggers.of_argument(request, meant.name, key))
        else:
            kind = "an argument was dropped" if key in due else "an argument was added"
        detail = f"{call.name}.{key} came back as {now[:80]}, not {was[:80]}"
        yield Misreading("value", Fault(name="altered_value", kind=kind, detail=detail, trigger=trigger), calls, key)


def _of_the_texts(request: Request, reply: Reply, expected: Reply, end_token: str) -> Iterator[Misreading]:
    for part in ("content", "reasoning"):
        got, due = getattr(reply, part), getattr(expected, part)
        if got == due:
            continue
        if stop := next((each for each in request.stop if each in got and each not in due), None):
            detail = f"the reply holds {excerpt(stop)}"
            fault = Fault(name="ignored_control", kind="a stop string is in the reply", detail=detail)
            yield Misreading("text", fault, key=part)
        elif part == "content" and (misfiled := _misfiled(request, reply, expected)):
            yield Misreading("misfiled", misfiled)
            return
        elif part == "content" and (left := _left_in_the_content(request, got, due, end_token)):
            yield left
        else:
            yield Misreading("text", _changed_text(part, reply, expected), key=part)


def _misfiled(request: Request, reply: Reply, expected: Reply) -> Fault | None:
    """Find reasoning in the content, or the answer in the reasoning."""
    has_a_tag = len(markup.REASONING.findall(reply.content)) > len(markup.REASONING.findall(expected.content))
    thought = expected.reasoning
    if has_a_tag or (thought and thought in reply.content and thought not in expected.content):
        detail = f"the content is {excerpt(reply.content)}"
        return Fault(name="reasoning_in_content", kind="reasoning was left in the content", detail=detail)
    if reply.content or reply.reasoning == thought or expected.content not in reply.reasoning:
        return None
    if request.has_format:
        return Fault(name="empty_reply", kind="structured output was filed as reasoning", detail=_no_parser(reply))
    detail = f"the content is empty, and the reasoning is {excerpt(reply.reasoning)}"
    return Fault(name="empty_reply", kind="the answer was filed as reasoning", detail=detail)


def _left_in_the_content(request: Request, got: str, due: str, end_token: str) -> Misreading | None:
    added = got.removeprefix(due).strip()
    if added and (added == end_token or markup.END_TOKEN.fullmatch(added)):
        detail = f"the content ends with {added}"
        fault = Fault(name="markup_in_content", kind="an end token was left in the content", detail=detail)
        return Misreading("end token", fault)
    if not checks.call_markup_in(request, due) and (seen := checks.call_markup_in(request, got)):
        return Misreading("markup", Fault(name="markup_in_content", kind="markup was left in the content", detail=seen))
    return None


def _changed_text(part: str, reply: Reply, expected: Reply) -> Fault:
    got, due = getattr(reply, part), getattr(expected, part)
    detail = f"the {part} is {excerpt(got)}, not {excerpt(due)}"
    if part == "content" and not got and not reply.calls:
        return Fault(name="empty_reply", kind="the text was dropped", detail=detail)
    if not got:
        kind = f"the {part} was dropped"
    elif due.startswith(got):
        kind = f"the end of the {part} was dropped"
    elif got.startswith(due):
        kind = f"something was added to the {part}"
    elif "".join(got.split()) == "".join(due.split()):
        kind = f"the spacing of the {part} was changed"
    elif len(got) < len(due) and is_within(got, due):
        kind = f"some of the {part} was dropped"
    else:
        kind = f"the {part} was changed"
    return Fault(name="altered_value", kind=kind, detail=detail)


def _no_parser(reply: Reply) -> str:
    return (
        f"the reasoning is {excerpt(reply.reasoning)}. An engine without a reasoning parser applies a grammar "
        "from the first token, so add --reasoning-parser to the worker's engine_args"
    )


def letters(text: str) -> str:
    """The text without its tags and its spacing."""
    return "".join(TAG.sub("", text).split())


def is_within(part: str, whole: str) -> bool:
    """Whether `whole` has all the letters of `part`, in their order. A reply may join several pieces of the text."""
    rest = iter("".join(whole.split()))
    return all(letter in rest for letter in letters(part))
