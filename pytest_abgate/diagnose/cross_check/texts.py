"""Finds the content and the reasoning that a reply loses, alters or files in the wrong place."""

import re
from collections.abc import Iterator

from pytest_abgate.diagnose import checks, markup
from pytest_abgate.diagnose.cross_check.written import END_THINK, Written
from pytest_abgate.records import Fault, Reply

_TAG = re.compile(r"<[^<>\s]{1,40}>")
"""What may be a special token, which one frontend shows and another hides."""


def misread_texts(written: Written, ours: Reply, theirs: Reply) -> Iterator[Fault]:
    """Yield the proven fault in the texts of `ours`, if there is one. Both replies have equally many calls."""
    if written.repeats_a_think_tag or _leftover(written, theirs) or _adds_the_end_token(written, theirs, ours):
        return
    if _adds_the_end_token(written, ours, theirs):
        detail = f"the content ends with {written.end_token}"
        yield Fault(name="markup_in_content", kind="an end token was left in the content", detail=detail)
    elif fault := _leftover(written, ours):
        # Markup that no frontend took for a call is the model's own.
        if fault.name != "markup_in_content" or (ours.calls and written.has_sound_calls):
            yield fault
    elif theirs.reasoning and theirs.reasoning in ours.content and not ours.reasoning:
        if END_THINK in written.text:
            detail = f"the content is {checks.excerpt(ours.content)}"
            yield Fault(name="reasoning_in_content", kind="reasoning was left in the content", detail=detail)
    elif theirs.content and not ours.content and theirs.content in ours.reasoning:
        if not written.ends_within_reasoning:
            detail = f"the reasoning holds the answer {checks.excerpt(theirs.content)}"
            yield Fault(name="empty_reply", kind="the answer was filed as reasoning", detail=detail)
    else:
        yield from _changed(written, ours, theirs)


def _adds_the_end_token(written: Written, reply: Reply, other: Reply) -> bool:
    return bool(written.end_token) and reply.content == other.content + written.end_token


def _leftover(written: Written, reply: Reply) -> Fault | None:
    """Find markup that a reply has left in its content."""
    if seen := checks.reasoning_in_content.seen_in(written.request, reply):
        return Fault(name="reasoning_in_content", kind="reasoning was left in the content", detail=seen)
    if seen := checks.markup_in_content.seen_in(written.request, reply):
        return Fault(name="markup_in_content", kind="markup was left in the content", detail=seen)
    return None


def _changed(written: Written, ours: Reply, theirs: Reply) -> Iterator[Fault]:
    has_less = len(_letters(ours.reasoning + ours.content)) < len(_letters(theirs.reasoning + theirs.content))
    parts = {"content": (ours.content, theirs.content), "reasoning": (ours.reasoning, theirs.reasoning)}
    for part, (our_text, their_text) in parts.items():
        if our_text == their_text or not _is_within(their_text, written.text) or markup.CALL.search(their_text):
            continue
        detail = f"the {part} is {checks.excerpt(our_text)}, and the model wrote {checks.excerpt(their_text)}"
        is_respaced = _letters(our_text) == _letters(their_text) and their_text in written.text
        if not _is_within(our_text, written.text):
            yield Fault(name="altered_value", kind=f"the {part} was changed", detail=detail)
        elif is_respaced and our_text not in written.text and _TAG.findall(our_text) == _TAG.findall(their_text):
            yield Fault(name="altered_value", kind=f"the spacing of the {part} was changed", detail=detail)
        elif has_less and _is_within(our_text, their_text):
            name = "altered_value" if ours.content or ours.calls else "empty_reply"
            yield Fault(name=name, kind=f"some of the {part} was dropped", detail=detail)


def _letters(text: str) -> str:
    """The text without its tags and its spacing."""
    return "".join(_TAG.sub("", text).split())


def _is_within(part: str, whole: str) -> bool:
    """Whether `whole` has all the letters of `part`, in their order. A reply may join several pieces of the text."""
    rest = iter("".join(whole.split()))
    return all(letter in rest for letter in _letters(part))
