"""Decides which frontend, if either, is at fault for two different replies to the same output."""

from collections.abc import Iterator

from pytest_abgate.diagnose import checks
from pytest_abgate.diagnose.contrast import call_meanings
from pytest_abgate.diagnose.cross_check.calls import misread_calls
from pytest_abgate.diagnose.cross_check.texts import misread_texts
from pytest_abgate.diagnose.cross_check.written import Written
from pytest_abgate.records import Fault, Reply


def differing_parts(first: Reply, second: Reply) -> list[str]:
    """Name the parts in which two replies differ. Each frontend makes its own call ids, so those do not count."""
    parts = {
        "calls": call_meanings(first.calls) != call_meanings(second.calls),
        "content": first.content != second.content,
        "reasoning": first.reasoning != second.reasoning,
        "finish reason": first.finish != second.finish,
    }
    return [name for name, differs in parts.items() if differs]


def misreadings(written: Written, ours: Reply, theirs: Reply) -> Iterator[Fault]:
    """Yield each way in which `ours` loses or alters what the model wrote, and `theirs` does not.

    A call that is lost also shows in the text and in the finish reason, so then only the loss is named.
    """
    yield from misread_calls(written, ours, theirs)
    if len(ours.calls) != len(theirs.calls):
        return
    yield from misread_texts(written, ours, theirs)
    if has_a_wrong_finish(written, ours) and not has_a_wrong_finish(written, theirs):
        detail = f"finish_reason is {ours.finish}, with {len(ours.calls)} call(s)"
        yield Fault(name="finish_mismatch", kind="the finish reason is wrong", detail=detail)


def has_a_wrong_finish(written: Written, reply: Reply) -> bool:
    return reply.finish not in ("stop", "tool_calls") or bool(checks.finish_mismatch.seen_in(written.request, reply))
