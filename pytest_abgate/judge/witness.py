"""The model's text as the referee of a reply, where no case says what was expected.

A misreading is proven only with two witnesses: the other frontend's reply has the call, the value or the text, and the
model wrote it so. Whatever is not proven here still counts, as a change.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pytest_abgate.errors import counted
from pytest_abgate.json_text import arguments_of, loads
from pytest_abgate.judge import checks, markup, triggers
from pytest_abgate.judge.arguments import describe_change, typed
from pytest_abgate.judge.model_text import END_THINK, ModelText
from pytest_abgate.judge.replies import TAG, Misreading, is_within, letters, lost_call
from pytest_abgate.records import Call, Fault, Reply

_MARKUP = re.compile(r"(?:\]<\]minimax\[>\[)?<[^<>\n]{1,200}>|\[e~\[|functions\.|:\d+(?=<)")
_WORD_OR_SIGN = re.compile(r"\w+|[^\w\s]")
_WORDS_OF_MARKUP = {*'{}[]":,=', "name", "arguments", "assistant", "analysis", "commentary", "final", "to", "json"}
"""What families write around their texts and calls, besides tags."""


def proves(written: ModelText, misreading: Misreading, ours: Reply, theirs: Reply) -> bool:
    """Whether the text shows that `ours` is wrong in this way, and `theirs` is not."""
    if misreading.about == "added call":
        return bool(theirs.calls) and len(ours.calls) > markup.calls_opened(written.text)
    if misreading.about == "finish":
        return _has_a_wrong_finish(written, ours) and not _has_a_wrong_finish(written, theirs)
    if misreading.about in ("end token", "markup", "misfiled", "text"):
        return _proves_of_a_text(written, misreading, ours, theirs)
    # The model itself may have called a tool that it was not offered, or have broken the markup.
    is_unfit = any(each.seen_in(written.request, theirs) for each in (checks.unknown_tool, checks.ignored_control))
    if is_unfit or not written.has_sound_calls:
        return False
    if misreading.calls is None:
        return _proves_a_loss(written, misreading.fault, theirs)
    return _proves_of_a_call(written, misreading, *misreading.calls)


def _has_a_wrong_finish(written: ModelText, reply: Reply) -> bool:
    return reply.finish not in ("stop", "tool_calls") or bool(checks.finish_mismatch.seen_in(written.request, reply))


def _proves_a_loss(written: ModelText, fault: Fault, theirs: Reply) -> bool:
    opened = markup.calls_opened(written.text)
    if written.drafts_a_call or 0 < opened < len(theirs.calls) or not all(map(written.holds_call, theirs.calls)):
        return False
    # A model that writes bare JSON where its family has markup has not plainly made a call.
    return fault.name != "markup_in_content" or bool(opened) or written.request.forces_a_call


def _proves_of_a_call(written: ModelText, misreading: Misreading, call: Call, other: Call) -> bool:
    if misreading.about == "name":
        was_written = call.name in written.text and call.name in (written.request.tools or ())
        return other.name in written.text and not was_written
    ours, theirs, key = arguments_of(call), arguments_of(other), misreading.key
    if ours is None or theirs is None:
        # Arguments that the text holds word for word were broken by the model.
        is_verbatim = isinstance(call.arguments, str) and call.arguments and call.arguments in written.text
        return written.holds_call(other) and not is_verbatim
    if key not in ours or key not in theirs:
        return written.holds(key) == (key in theirs)
    return _is_altered(written, call.name, key, ours[key], theirs[key])


def _is_altered(written: ModelText, tool: str, key: str, ours: Any, theirs: Any) -> bool:
    ours_fits, theirs_fits = (_fits_its_schema(written, tool, key, each) for each in (ours, theirs))
    literals = [typed(value) for value in written.json_values(key)]
    if typed(ours) in literals or (ours_fits and not theirs_fits):
        return False  # A parser that mends a value to fit the schema is not plainly wrong.
    if typed(theirs) in literals or (theirs_fits and not ours_fits):
        return True
    if written.tagged_values(key):
        return _stands_in_tags(written, key, theirs) and not _stands_in_tags(written, key, ours)
    ours_is_held, theirs_is_held = (all(map(written.holds, checks.strings_in(each))) for each in (ours, theirs))
    return type(ours) is type(theirs) and theirs_is_held and not ours_is_held


def _stands_in_tags(written: ModelText, key: str, value: Any) -> bool:
    texts = written.tagged_values(key)
    if isinstance(value, str):
        return value in texts
    return any(typed(loads(text)) == typed(value) for text in texts if value is not None or text == "null")


def _fits_its_schema(written: ModelText, tool: str, key: str, value: Any) -> bool:
    from pytest_abgate.judge.arguments import first_mismatch  # Importing jsonschema would slow every command down.

    schema = (written.request.tools or {}).get(tool)
    return not isinstance(schema, dict) or not first_mismatch({**schema, "required": []}, {key: value})


def _has_markup_left(written: ModelText, reply: Reply) -> bool:
    ends_with_the_end = bool(written.end_token) and reply.content.endswith(written.end_token)
    leftovers = (checks.reasoning_in_content, checks.markup_in_content)
    return ends_with_the_end or any(each.seen_in(written.request, reply) for each in leftovers)


def _proves_of_a_text(written: ModelText, misreading: Misreading, ours: Reply, theirs: Reply) -> bool:
    if written.repeats_a_think_tag or _has_markup_left(written, theirs):
        return False
    if misreading.about == "end token":
        return True
    if misreading.about == "markup":
        # Markup that no frontend took for a call is the model's own.
        return bool(ours.calls) and written.has_sound_calls
    if misreading.about == "misfiled":
        return not written.ends_within_reasoning
    our_text, their_text = getattr(ours, misreading.key), getattr(theirs, misreading.key)
    if not is_within(their_text, written.text) or markup.CALL.search(their_text):
        return False
    if not is_within(our_text, written.text):
        return True
    if letters(our_text) == letters(their_text):
        has_the_same_tags = TAG.findall(our_text) == TAG.findall(their_text)
        return has_the_same_tags and their_text in written.text and our_text not in written.text
    has_less = len(letters(ours.reasoning + ours.content)) < len(letters(theirs.reasoning + theirs.content))
    return has_less and is_within(our_text, their_text)


def is_wholly_right(written: ModelText, reply: Reply) -> bool:
    """Whether a reply holds all that the model wrote, unaltered and in its place. Only that earns credit for a fix."""
    if written.has_a_slip or _has_markup_left(written, reply) or _has_a_wrong_finish(written, reply):
        return False
    thought, closing, answer = written.text.partition(END_THINK)
    if reply.reasoning not in thought or reply.content not in (answer if closing else thought):
        return False
    if len(reply.calls) < markup.calls_opened(written.text) or not all(_is_as_written(written, c) for c in reply.calls):
        return False
    if any(count > written.text.count(name) for name, count in Counter(call.name for call in reply.calls).items()):
        return False
    returned = [reply.reasoning, reply.content]
    for call in reply.calls:
        arguments = arguments_of(call)
        spellings = (json.dumps(arguments, ensure_ascii=ascii_only) for ascii_only in (False, True))
        returned += [call.name, *spellings, *checks.strings_in(arguments)]
    text = _MARKUP.sub(" ", written.text.removesuffix(written.end_token))
    left_out = Counter(_WORD_OR_SIGN.findall(text)) - Counter(_WORD_OR_SIGN.findall(" ".join(returned)))
    return left_out.keys() <= _WORDS_OF_MARKUP


def _is_as_written(written: ModelText, call: Call) -> bool:
    def is_literal(key: str, value: Any) -> bool:
        if typed(value) in map(typed, written.json_values(key)):
            return True
        return _stands_in_tags(written, key, value) and _fits_its_schema(written, call.name, key, value)

    arguments = arguments_of(call)
    return call.name in written.text and arguments is not None and all(is_literal(*each) for each in arguments.items())


def plain_misreadings(written: ModelText, reply: Reply) -> Iterator[Fault]:
    """Yield each fault that needs no second reading. A text with a slip of the model's own proves nothing."""
    if written.has_a_slip:
        return
    if END_THINK in reply.content:
        detail = f"the content is {checks.excerpt(reply.content)}"
        yield Fault(name="reasoning_in_content", kind="reasoning was left in the content", detail=detail)
    if not reply.calls and _holds_a_due_call(written):
        yield lost_call(written.request, reply, Reply(calls=(Call(name="", arguments="{}"),)))
    elif _has_a_wrong_finish(written, reply):
        detail = f"finish_reason is {reply.finish}, with {counted(len(reply.calls), 'call')}"
        yield Fault(name="finish_mismatch", kind="the finish reason is wrong", detail=detail)
    yield from _retyped(written, reply)


def _holds_a_due_call(written: ModelText) -> bool:
    start, request = markup.whole_call_at(written.text), written.request
    if start is None or written.ends_within_reasoning or request.tool_choice == "none":
        return False
    return any(name in written.text[start:] for name in request.tools or ())


def _retyped(written: ModelText, reply: Reply) -> Iterator[Fault]:
    """Find the values that the model wrote without a type, and that fit their schema only as text."""
    for call in reply.calls:
        for key, value in (arguments_of(call) or {}).items():
            text = typed(value)
            # DeepSeek's markup states each value's type, so there the model chose it.
            if isinstance(value, str) or text not in written.tagged_values(key) or f'"false">{text}' in written.text:
                continue
            if _fits_its_schema(written, call.name, key, text) and not _fits_its_schema(written, call.name, key, value):
                yield Fault(
                    name="altered_value",
                    kind=describe_change(text, value),
                    detail=f"{call.name}.{key} came back as {text[:80]}, not {typed(text)[:80]}",
                    trigger=tuple(triggers.of_argument(written.request, call.name, key)),
                )
