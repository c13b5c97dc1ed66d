"""Finds the calls that a reply loses or alters.

Each rule needs two witnesses: the other frontend's reply has the call or the value, and the model's text holds it.
"""

from collections.abc import Iterator
from typing import Any

from pytest_abgate.diagnose import checks, markup
from pytest_abgate.diagnose.cross_check.written import Written
from pytest_abgate.diagnose.values import alterations, describe_change, typed
from pytest_abgate.records import Call, Fault, Reply
from pytest_abgate.wire.json_text import Json, arguments_of


def misread_calls(written: Written, ours: Reply, theirs: Reply) -> Iterator[Fault]:
    """Yield each proven fault in the calls of `ours`."""
    request = written.request
    if len(ours.calls) > max(len(theirs.calls), markup.calls_opened(written.text)) and theirs.calls:
        detail = f"the model wrote {len(theirs.calls)} call(s), and {len(ours.calls)} came back"
        yield Fault(name="altered_value", kind="a call was added", detail=detail)
    # The model itself may have called a tool that it was not offered, or have broken the markup.
    is_unfit = checks.unknown_tool.seen_in(request, theirs) or checks.ignored_control.seen_in(request, theirs)
    if is_unfit or not written.has_sound_calls:
        return
    if len(ours.calls) < len(theirs.calls) and all(map(written.holds_call, theirs.calls)):
        yield from _lost(written, ours, theirs)
    elif len(ours.calls) == len(theirs.calls):
        for call, other in zip(ours.calls, theirs.calls, strict=True):
            yield from _altered(written, call, other)


def _lost(written: Written, ours: Reply, theirs: Reply) -> Iterator[Fault]:
    opened = markup.calls_opened(written.text)
    if written.drafts_a_call or 0 < opened < len(theirs.calls):
        return
    if (start := markup.whole_call_at(ours.reasoning)) is not None:
        detail = f"its reasoning holds {checks.excerpt(ours.reasoning, start)}"
        yield Fault(name="call_in_reasoning", kind="a call was filed as reasoning", detail=detail)
    elif seen := checks.markup_in_content.seen_in(written.request, ours):
        # A model that writes bare JSON where its family has markup has not plainly made a call.
        if opened or written.request.tool_choice in ("required", "named"):
            yield Fault(name="markup_in_content", kind="a call was left in the content", detail=seen)
    else:
        detail = f"the model wrote {len(theirs.calls)}, and {len(ours.calls)} came back"
        yield Fault(name="lost_call", kind="a call was dropped", detail=detail)


def _altered(written: Written, call: Call, other: Call) -> Iterator[Fault]:
    ours, theirs = arguments_of(call), arguments_of(other)
    if call.name != other.name:
        was_written = call.name in written.text and call.name in (written.request.tools or ())
        if other.name in written.text and not was_written:
            detail = f"the model called {other.name}, and {checks.excerpt(call.name)} came back"
            yield Fault(name="unknown_tool", kind="the calls have other names", detail=detail)
    elif ours is None and theirs is not None:
        # Arguments that the text holds word for word were broken by the model.
        is_verbatim = isinstance(call.arguments, str) and call.arguments and call.arguments in written.text
        if written.holds_call(other) and not is_verbatim:
            detail = f"{call.name}'s arguments came back as {typed(call.arguments)[:120]}"
            yield Fault(name="bad_arguments", kind="the arguments are not a JSON object", detail=detail)
    elif ours is not None and theirs is not None:
        for key in {**theirs, **ours}:
            if kind := _change(written, call.name, key, ours, theirs):
                was, now = (typed(each[key])[:80] if key in each else "nothing" for each in (theirs, ours))
                detail = f"{call.name}.{key} was written as {was}, and came back as {now}"
                yield Fault(name="altered_value", kind=kind, detail=detail)


def _change(written: Written, tool: str, key: str, ours: Json, theirs: Json) -> str | None:
    """Say how our argument was altered, or return None unless it plainly was."""
    if key not in ours:
        return "an argument was dropped" if written.holds(key) else None
    if key not in theirs:
        return None if written.holds(key) else "an argument was added"
    if typed(ours[key]) == typed(theirs[key]):
        return None
    ours_fits, theirs_fits = (fits_its_schema(written, tool, key, each[key]) for each in (ours, theirs))
    literals = [typed(value) for value in written.json_values(key)]
    if typed(ours[key]) in literals or (ours_fits and not theirs_fits):
        # A parser that mends a value to fit the schema is not plainly wrong.
        return None
    is_altered = typed(theirs[key]) in literals or (theirs_fits and not ours_fits)
    if is_altered or _is_altered_text(written, ours[key], theirs[key]):
        return describe_change(theirs[key], ours[key])
    return None


def fits_its_schema(written: Written, tool: str, key: str, value: Any) -> bool:
    """Whether a value fits the schema of this one argument."""
    from pytest_abgate.diagnose import schemas  # Importing jsonschema would slow every command down.

    schema = (written.request.tools or {}).get(tool)
    return not isinstance(schema, dict) or not schemas.first_mismatch({**schema, "required": []}, {key: value})


def _is_altered_text(written: Written, ours: Any, theirs: Any) -> bool:
    """Whether their value is as the model wrote it, and ours is not. It tells only values of one type apart."""
    if type(ours) is not type(theirs) or not all(map(written.holds, checks.strings_in(theirs))):
        return False
    if not all(map(written.holds, checks.strings_in(ours))):
        return True
    # The text holds both, as it does a trimmed value and the whole one.
    is_cut_short = isinstance(ours, str) and ours.strip() != theirs.strip() and ours in theirs
    if is_cut_short:
        return not markup.CALL.search(theirs) and not markup.REASONING.search(theirs)
    return any(alterations(ours, theirs, "", said=""))
