"""Compares a reply with what the model wrote, and names each difference from the catalogue. It knows no program."""

from collections.abc import Iterable, Iterator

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
        elif request.tool_choice in ("required", "named") and reply.reasoning.startswith(("{", "[")):
            yield _fault("call_in_reasoning", "a forced call was filed as reasoning", _under_a_grammar(reply))
        else:
            yield _fault("lost_call", "a call was dropped", f"the model wrote {len(written)}, and {len(got)} came back")
    elif len(got) > len(written):
        yield _fault("altered_value", "a call was added", f"the model called {written}, and {got} came back")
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


def _text_faults(request: Request, reply: Reply, meant: Output, *, owes_reasoning: bool) -> Iterator[Fault]:
    text, reasoning = (meant.text + meant.after).strip(), meant.reasoning.strip()
    content = f"the content is {checks.excerpt(reply.content)}"
    if stop := next((each for each in request.stop if each in reply.content or each in reply.reasoning), None):
        yield _fault("ignored_control", "a stop string is in the reply", f"the reply holds {checks.excerpt(stop)}")
    elif reply.content != text:
        if checks.reasoning_in_content.seen_in(request, reply) or (reasoning and reasoning in reply.content):
            yield _fault("reasoning_in_content", "reasoning was left in the content", content)
        elif seen := checks.markup_in_content.seen_in(request, reply):
            yield _fault("markup_in_content", "markup was left in the content", seen)
        elif seen := checks.truncated.seen_in(request, reply):
            yield _fault("truncated", "an end token was left in the content", seen)
        elif not reply.content and text in reply.reasoning:
            yield _filed_as_reasoning(request, reply)
        elif seen := checks.empty_reply.seen_in(request, reply):
            yield _fault("empty_reply", "the text was dropped", seen)
        else:
            yield _changed("content", text, reply.content)
    elif not reply.reasoning and not owes_reasoning:
        return
    elif meant.between:
        # Nothing says what goes between the two pieces.
        if "".join(reply.reasoning.split()) != "".join((reasoning + meant.between).split()):
            yield _changed("reasoning", reasoning + meant.between, reply.reasoning)
    elif reply.reasoning != reasoning:
        yield _changed("reasoning", reasoning, reply.reasoning)


def _under_a_grammar(reply: Reply) -> str:
    return (
        f"the reasoning is {checks.excerpt(reply.reasoning)}. An engine without a reasoning parser applies a grammar "
        "from the first token, so add --reasoning-parser to the worker's engine_args"
    )


def _filed_as_reasoning(request: Request, reply: Reply) -> Fault:
    if request.has_format:
        return _fault("empty_reply", "structured output was filed as reasoning", _under_a_grammar(reply))
    seen = f"the content is empty, and the reasoning is {checks.excerpt(reply.reasoning)}"
    return _fault("empty_reply", "the answer was filed as reasoning", seen)


def _changed(part: str, written: str, got: str) -> Fault:
    kind = f"the {part} was changed"
    if written.startswith(got):
        kind = f"the end of the {part} was dropped"
    elif got.startswith(written):
        kind = f"something was added to the {part}"
    return _fault("altered_value", kind, f"the {part} is {checks.excerpt(got)}, not {checks.excerpt(written)}")


def _form_faults(request: Request, reply: Reply) -> Iterator[Fault]:
    if checks.finish_mismatch.seen_in(request, reply) or reply.finish not in ("stop", "tool_calls"):
        detail = f"finish_reason is {reply.finish}, with {len(reply.calls)} call(s)"
        yield _fault("finish_mismatch", "the finish reason is wrong", detail)
    if seen := checks.bad_call_id.seen_in(request, reply):
        yield _fault("bad_call_id", "a call's id is missing or repeated", seen)


def faults(
    request: Request, reply: Reply, case: Case, meant: Output | None = None, *, owes_reasoning: bool = True
) -> tuple[Fault, ...]:
    """Name each kind of defect in the reply's calls, its text and its form.

    A call that is lost also shows in the text and in the finish reason, so then only the loss is named. `meant` is
    what the engine wrote of the case's output, where that is not all of it.
    """
    if case.cut and reply.finish != "length":
        return (_fault("finish_mismatch", "cut output is not marked", f"finish_reason is {reply.finish}, not length"),)
    if case.is_open:
        return ()
    meant = meant or case.meaning
    found = list(_call_faults(request, reply, meant))
    if len(reply.calls) == len(meant.calls):
        found += [*_text_faults(request, reply, meant, owes_reasoning=owes_reasoning), *_form_faults(request, reply)]
    return first_of_each_kind(found)


def first_of_each_kind(found: Iterable[Fault]) -> tuple[Fault, ...]:
    first_of_each: dict[str | None, Fault] = {}
    for each in found:
        first_of_each.setdefault(each.kind, each)
    return tuple(first_of_each.values())
