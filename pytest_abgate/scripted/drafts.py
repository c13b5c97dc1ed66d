"""The ways in which the model can write what it means. A grammar may rule out the usual one and allow another."""

import dataclasses
import json
from collections.abc import Iterator
from typing import NamedTuple

from .cue import Output
from .family import Family, as_json

_GAPS = ("", "\n", "\n\n")


class Draft(NamedTuple):
    """One way of writing an output, without its end token."""

    thought: str
    """The reasoning with its markup, up to the last character of the tag that closes it."""
    rest: str
    reasons: bool


def drafts_under_a_grammar(output: Output, family: Family, prompt: str, *, bare_json: bool) -> Iterator[Draft]:
    """Yield the drafts, the likeliest first. A model reasons if it may, even if it has nothing to think about."""
    is_open = family.opens_reasoning(prompt)
    if output.verbatim is not None or not output.closes_think:
        text = family.write(output, think_is_open=is_open)
        thought, closing, rest = text.partition(family.think[1].strip()) if family.think else ("", "", text)
        yield Draft(thought + closing, rest, reasons=True) if closing else Draft("", text, reasons=True)
        if closing:
            yield Draft(thought + closing, rest.lstrip(), reasons=True)
        return
    bodies = list(dict.fromkeys(_bodies(output, family, bare_json=bare_json)))
    if family.may_reason(prompt):
        thought = family.thought(output.reasoning, think_is_open=is_open).removesuffix(family.after_think)
        for body in bodies:
            yield Draft(thought, family.after_think + body, reasons=True)
            yield from (Draft(thought, gap + body.lstrip("\n"), reasons=True) for gap in _GAPS)
    for body in bodies:
        yield Draft("", body, reasons=False)
        yield from (Draft("", gap + body.lstrip("\n"), reasons=False) for gap in _GAPS)


def _bodies(output: Output, family: Family, *, bare_json: bool) -> Iterator[str]:
    yield family.body(output)
    if output.edits:
        return
    if not output.calls:
        for edits in family.json_spellings.values():
            yield family.body(dataclasses.replace(output, edits=edits))
        yield output.text
    elif bare_json:
        yield from (family.body(dataclasses.replace(output, edits=edits)) for edits in family.spellings.values())
        # For a forced tool choice, frontends have the model write a list of calls, or one call's arguments.
        listed = [{"name": call.name, "parameters": call.arguments} for call in output.calls]
        for value in (listed, output.calls[0].arguments):
            yield as_json(value)
            yield json.dumps(value, ensure_ascii=False, separators=(",", ":"))
