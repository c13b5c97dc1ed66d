"""Finds what a reply plainly gets wrong, with the model's text as the only witness. Only a strict run asks."""

from collections.abc import Iterator

from pytest_abgate.diagnose import checks, markup
from pytest_abgate.diagnose.cross_check.calls import fits_its_schema
from pytest_abgate.diagnose.cross_check.replies import has_a_wrong_finish
from pytest_abgate.diagnose.cross_check.written import END_THINK, Written
from pytest_abgate.diagnose.values import describe_change, typed
from pytest_abgate.records import Fault, Reply
from pytest_abgate.wire.json_text import arguments_of


def plain_misreadings(written: Written, reply: Reply) -> Iterator[Fault]:
    """Yield each fault that needs no second reading. A text with a slip of the model's own proves nothing."""
    if written.repeats_a_think_tag or written.drafts_a_call or not written.has_sound_calls:
        return
    if END_THINK in reply.content:
        detail = f"the content is {checks.excerpt(reply.content)}"
        yield Fault(name="reasoning_in_content", kind="reasoning was left in the content", detail=detail)
    if not reply.calls and _holds_a_due_call(written):
        if seen := checks.markup_in_content.seen_in(written.request, reply):
            yield Fault(name="markup_in_content", kind="a call was left in the content", detail=seen)
        else:
            yield Fault(
                name="lost_call", kind="a call was dropped", detail="the model wrote a call, and none came back"
            )
    elif has_a_wrong_finish(written, reply):
        detail = f"finish_reason is {reply.finish}, with {len(reply.calls)} call(s)"
        yield Fault(name="finish_mismatch", kind="the finish reason is wrong", detail=detail)
    yield from _retyped(written, reply)


def _holds_a_due_call(written: Written) -> bool:
    start, request = markup.whole_call_at(written.text), written.request
    if start is None or written.ends_within_reasoning or request.tool_choice == "none":
        return False
    return any(name in written.text[start:] for name in request.tools or ())


def _retyped(written: Written, reply: Reply) -> Iterator[Fault]:
    """Find the values that the model wrote without a type, and that fit their schema only as text."""
    for call in reply.calls:
        for key, value in (arguments_of(call) or {}).items():
            text = typed(value)
            if isinstance(value, str) or written.json_values(key) or text not in written.text:
                continue
            # DeepSeek's markup states each value's type, so there the model chose it.
            if f'"false">{text}' in written.text:
                continue
            if fits_its_schema(written, call.name, key, text) and not fits_its_schema(written, call.name, key, value):
                detail = f"{call.name}.{key} was written as {typed(text)[:80]}, and came back as {text[:80]}"
                yield Fault(name="altered_value", kind=describe_change(text, value), detail=detail)
