"""Builds a family from the table of its TOML file (docs/families.md)."""

from collections.abc import Mapping, Sequence
from typing import Any

from .cue import ToolCall
from .family import Family, Markup, bare
from .rendering import render_own


def family_from(name: str, table: Mapping[str, Any], *, is_built_in: bool = False) -> Family:
    """Build the family. A user's table has been validated by now."""

    def calls(calls: Sequence[ToolCall]) -> str:
        return render_own(table["calls"], {"calls": calls, "bare": bare})

    def answer(text: str, made: Sequence[ToolCall]) -> str:
        return render_own(table["answer"], {"text": text, "calls": calls(made) if made else ""})

    markup = dict(table.get("markup", {}))
    markup["call_bounds"] = tuple(map(tuple, markup.get("call_bounds", ())))
    return Family(
        name=name,
        matches=table.get("matches", ""),
        tokens=tuple(table.get("tokens", ())),
        calls=calls,
        after_think=table.get("after_think", ""),
        think_in_prompt=table.get("think_in_prompt", False),
        always_thinks=table.get("always_thinks", False),
        markup=Markup(**markup),
        think=tuple(table.get("think", ())),
        answer=answer if table.get("answer") else None,
        ends=tuple(table.get("ends", ())),
        turn_marker=table.get("turn_marker", ""),
        spellings=table.get("spellings", {}),
        slips=table.get("slips", {}),
        json_spellings=table.get("json_spellings", {}),
        origin=None if is_built_in else {"table": table},
    )
