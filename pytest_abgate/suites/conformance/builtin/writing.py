"""Cases for how models really write: other spellings, text that looks like markup, and slips."""

import dataclasses
import json
import re
from collections.abc import Iterator
from typing import Any

from pytest_abgate.scripted.family import TAG, Edits, Family, as_json
from pytest_abgate.suites.conformance.builtin.parts import CALL, LOOKUP, SECOND, STRING, with_a_call
from pytest_abgate.suites.conformance.case import Case, CaseCall, Tool

_SAMPLE = CaseCall(name=LOOKUP.name, arguments={"order_id": "W-é", "limit": 2, "paid": False})
_TYPED_LOOKUP = Tool(
    name=LOOKUP.name,
    parameters={
        "type": "object",
        "properties": {"order_id": STRING, "limit": {"type": "integer"}, "paid": {"type": "boolean"}},
    },
)
_JSON_SPELLINGS = {
    "compact-json": json.dumps(_SAMPLE.arguments, ensure_ascii=False, separators=(",", ":")),
    "indented-json": json.dumps(_SAMPLE.arguments, ensure_ascii=False, indent=2),
    "escaped-json": json.dumps(_SAMPLE.arguments),
}
_JSON_SLIPS = {
    "trailing-comma": as_json(_SAMPLE.arguments)[:-1] + ",}",
    "missing-brace": as_json(_SAMPLE.arguments)[:-1],
    "json-in-a-string": as_json(as_json(_SAMPLE.arguments)),
}


def _replacing(old: str, new: str) -> Edits:
    return [(re.escape(old), new.replace("\\", r"\\"))]


def _respelt(name: str, edits: Edits, family: Family, **fields: Any) -> Case:
    """Build a case whose call is respelt. It has two calls if only what lies between calls is changed."""
    case = with_a_call(name, tools=(_TYPED_LOOKUP,), calls=(_SAMPLE,), respell=edits, **fields)
    is_changed = family.body(case.meaning) != family.body(dataclasses.replace(case.meaning, edits=()))
    return case if is_changed else case.model_copy(update={"calls": (_SAMPLE, _SAMPLE)})


def _spellings(family: Family, written: str) -> Iterator[Case]:
    spellings, slips = dict(family.spellings), dict(family.slips)
    if (usual := as_json(_SAMPLE.arguments)) in written:
        spellings |= {name: _replacing(usual, text) for name, text in _JSON_SPELLINGS.items()}
        slips |= {name: _replacing(usual, text) for name, text in _JSON_SLIPS.items()}
    if (tags := TAG.findall(written)) and written.endswith(tags[-1]) and tags[-1] not in family.ends:
        slips["no-last-tag"] = [(re.escape(tags[-1]) + r"\s*$", "")]
    yield from (_respelt(f"spelt-{name}", edits, family) for name, edits in spellings.items())
    yield from (_respelt(f"slip-{name}", edits, family, open=True, chunks=(5,)) for name, edits in slips.items())


def _lookalikes(written: str) -> Iterator[Case]:
    """Make texts that a streaming parser has to hold back, and then has to let go."""
    first_tag = TAG.match(written)
    start = first_tag[0][: min(6, len(first_tag[0]) - 2)] if first_tag else written[:2]
    texts = {
        "ends-like-a-call": f"It starts with {start}",
        "holds-a-false-start": f"Write {start} and stop.",
        "ends-like-a-think-tag": "So 1 </thi",
        "text-like-html": "<b>Bold</b> and <tool>plain</tool>",
        "text-like-json": '{"fruit": "pear"} is the answer.',
        "text-like-a-list": "[1, 2] are the numbers.",
    }
    yield from (with_a_call(name, calls=(), text=text, chunks=(1, 5)) for name, text in texts.items())
    yield with_a_call("false-start-then-call", text=f"Not {start} yet.", chunks=(1, 5))
    yield with_a_call("false-start-in-reasoning", reasoning=f"Maybe {start} or </thi and so on.", chunks=(1, 5))


def cases(family: Family) -> list[Case]:
    written = family.calls(with_a_call("sample", calls=(_SAMPLE,)).meaning.calls).strip()
    swapped = CaseCall(name=CALL.name, arguments=dict(reversed(CALL.arguments.items())))
    closing = family.think[1].strip() if family.has_think_block else "</think>"
    return [
        *_spellings(family, written),
        *_lookalikes(written),
        with_a_call("arguments-swapped", calls=(swapped,)),
        with_a_call("reasoning-between-calls", calls=(CALL, SECOND), between="And the items."),
        with_a_call("slip-drafted-call", reasoning=f"I could write {written} here.", open=True, chunks=(5,)),
        with_a_call("slip-closed-twice", text=f"Again.{closing}", open=True, chunks=(5,)),
    ]
