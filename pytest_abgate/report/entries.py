"""Lays a bug report's labelled texts out for a page, and marks the place at which two arms' texts part."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pytest_abgate.json_text import loads
from pytest_abgate.report.bug_reports import Entry

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TWO_PROMPTS = re.compile(rf"(.*?)the baseline's engine got …?({_QUOTED})…?, and the candidate's …?({_QUOTED})…?(.*)")
_OF_EACH_ARM = (" gave", " streamed", "'s engine got", "'s logprobs", "'s usage")
"""The ends of the labels under which each arm has a text of its own."""
_LONGEST_OPEN = 700


class EntryView(NamedTuple):
    """One labelled part of a bug report."""

    label: str
    text: str
    is_exact: bool
    """Whether this is the model's own text, in which each space counts."""
    parts_at: int | None = None
    """The place at which the text parts from the other arm's."""

    @property
    def is_long(self) -> bool:
        return len(self.text) > _LONGEST_OPEN or (self.text.count("\n") > 14 and not self.is_exact)


def _entry_view(label: str, text: str) -> EntryView:
    value = loads(text)
    if isinstance(value, str):
        return EntryView(label, value, is_exact=True)
    if not isinstance(value, dict):
        return EntryView(label, text, is_exact=False)
    for call in value.get("calls") or ():
        if isinstance(call, dict) and isinstance(call.get("arguments"), str):
            call["arguments"] = loads(call["arguments"]) or call["arguments"]
    lines = [f"{key}: {json.dumps(each, ensure_ascii=False)}" for key, each in value.items()]
    is_short = sum(map(len, lines)) <= _LONGEST_OPEN
    return EntryView(
        label, "\n".join(lines) if is_short else json.dumps(value, ensure_ascii=False, indent=2), is_exact=False
    )


def entry_views(entries: Sequence[Entry]) -> list[EntryView]:
    views = [_entry_view(*part) for entry in entries for part in _with_prompts_apart(*entry)]
    for ending in _OF_EACH_ARM:
        places = [place for place, view in enumerate(views) if view.label.endswith(ending)]
        for both in zip(places[::2], places[1::2], strict=False):
            texts = [views[place].text for place in both]
            if texts[0] != texts[1]:
                shared = len(os.path.commonprefix(texts))  # noqa: RUF071 (no paths)
                for place in both:
                    views[place] = views[place]._replace(parts_at=shared)
    return views


def _with_prompts_apart(label: str, text: str) -> Iterator[Entry]:
    """Give each of the two prompts that a sentence quotes an entry of its own."""
    if (found := _TWO_PROMPTS.fullmatch(text)) is None:
        yield label, text
        return
    before, baseline, candidate, after = found.groups()
    if rest := f"{before.rstrip(':, ')}{after}".strip(";. "):
        yield label, rest
    yield "the baseline's engine got", baseline
    yield "the candidate's engine got", candidate
