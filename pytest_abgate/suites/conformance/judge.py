"""Compares a reply with what the model wrote, and names each difference from the catalogue. It knows no program."""

from collections.abc import Iterator

from pytest_abgate.diagnose import checks
from pytest_abgate.diagnose.values import describe_change, typed
from pytest_abgate.records import Fault, Reply, Request
from pytest_abgate.scripted.cue import Output
from pytest_abgate.suites.conformance.case import Case
from pytest_abgate.wire.json_text import arguments_of


def _fault(name: str, kind: str, detail: str | None) -> Fault:
    return Fault(name=name, kind=kind, detail=detail or kind)


def _call_faults(request: Request, reply: Reply, meant: Output) -> Iterator[Fault]:
    written, got = [call.name for call in meant.calls], [call.name for call in reply.calls]
    if len(got) < len(written):
        if seen := checks.call_in_reasoning.seen_in(request, reply):
            yield _fault("call_in_reasoning", "a call was filed as reasoning", seen)
        elif seen := checks.markup_in_content.seen_in(request, reply):
            yield _fault("markup_in_content", "a call was left in the content", seen)
        else:
            yield _fault("lost_call", "a call was dropped", f"the model wrote {len(written)}, and {len(got)} came back")
    elif got != written:
        yield _fault("unknown_tool", "the calls have other names", f"the model called {written}, and {got} came back")
    elif seen := checks.bad_arguments.seen_in(request, reply):
        yield _fault("bad_arguments", "the arguments are not a JSON object", seen)
    else:
        for wrote, call in zip(meant.calls, reply.calls, strict=True):
            arguments = arguments_of(call) or {}
            for key in {**wrote.arguments, **arguments}:
                if key not in arguments or key not in wrote.arguments:
                    kind = "an argument was dropped" if key in wrote.arguments else "an argument was added"
                    yield _fault("altered_value", kind, f"{call.name}.{key}: {kind}")
                    continue
                was, now = typed(wrote.arguments[key]), typed(arguments[key])
                if was != now:
                    detail = f"{call.name}.{key} was written as {was[:80]}, and came back as {now[:80]}"
                    yield _fault("altered_value", describe_change(wrote.arguments[key], arguments[key]), detail)


def _text_faults(request: Request, reply: Reply, meant: Output) -> Iterator[Fault]:
    content, reasoning = checks.excerpt(reply.content), meant.reasoning.strip()
    if reply.content != (meant.text + meant.after).strip():
        if checks.reasoning_in_content.seen_in(request, reply) or (reasoning and reasoning in reply.content):
            yield _fault("reasoning_in_content", "reasoning was left in the content", f"the content is {content}")
        elif seen := checks.markup_in_content.seen_in(request, reply):
            yield _fault("markup_in_content", "markup was left in the content", seen)
        elif seen := checks.truncated.seen_in(request, reply):
            yield _fault("truncated", "an end token was left in the content", seen)
        elif seen := checks.empty_reply.seen_in(request, reply):
            yield _fault("empty_reply", "the text was dropped", seen)
        else:
            yield _fault("altered_value", "the content was changed", f"the content is {content}")
    elif reply.reasoning != reasoning:
        yield _fault(
            "altered_value", "the reasoning was changed", f"the reasoning is {checks.excerpt(reply.reasoning)}"
        )


def _form_faults(request: Request, reply: Reply) -> Iterator[Fault]:
    if checks.finish_mismatch.seen_in(request, reply) or reply.finish not in ("stop", "tool_calls"):
        detail = f"finish_reason is {reply.finish}, with {len(reply.calls)} call(s)"
        yield _fault("finish_mismatch", "the finish reason is wrong", detail)
    if seen := checks.bad_call_id.seen_in(request, reply):
        yield _fault("bad_call_id", "a call's id is missing or repeated", seen)


def faults(request: Request, reply: Reply, case: Case) -> tuple[Fault, ...]:
    """Name each kind of defect in the reply's calls, its text and its form.

    A call that is lost also shows in the text and in the finish reason, so then only the loss is named.
    """
    if case.cut and reply.finish != "length":
        return (_fault("finish_mismatch", "cut output is not marked", f"finish_reason is {reply.finish}, not length"),)
    if case.is_open:
        return ()
    found = list(_call_faults(request, reply, case.meaning))
    if len(reply.calls) == len(case.meaning.calls):
        found += [*_text_faults(request, reply, case.meaning), *_form_faults(request, reply)]
    first_of_each: dict[str | None, Fault] = {}
    for each in found:
        first_of_each.setdefault(each.kind, each)
    return tuple(first_of_each.values())
