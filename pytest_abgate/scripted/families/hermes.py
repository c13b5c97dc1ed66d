"""Hermes's JSON calls."""

from collections.abc import Sequence

from ..cue import ToolCall
from ..family import Family, Markup, as_json


def _calls(calls: Sequence[ToolCall]) -> str:
    objects = (as_json({"name": call.name, "arguments": call.arguments}) for call in calls)
    return "\n".join(f"<tool_call>\n{each}\n</tool_call>" for each in objects)


FAMILY = Family(
    name="hermes",
    matches=r"hermes|qwen2\.5(?!-coder)|qwen3-\d|smollm",
    tokens=("<think>", "</think>", "<tool_call>", "</tool_call>"),
    calls=_calls,
    markup=Markup(
        call="</?tool_call>",
        call_bounds=(("<tool_call>", "</tool_call>"),),
        call_opening="<tool_call>",
        end_token=r"<\|im_end\|>",
    ),
)
