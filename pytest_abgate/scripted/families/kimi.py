"""Kimi's sections of JSON calls."""

from collections.abc import Sequence

from ..cue import ToolCall
from ..family import Family, Markup, as_json

_SECTION, _END_SECTION = "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"
_CALL, _ARGUMENTS, _END_CALL = "<|tool_call_begin|>", "<|tool_call_argument_begin|>", "<|tool_call_end|>"


def _calls(calls: Sequence[ToolCall]) -> str:
    written = "".join(
        f"{_CALL}functions.{call.name}:{number}{_ARGUMENTS}{as_json(call.arguments)}{_END_CALL}"
        for number, call in enumerate(calls, start=calls[0].earlier)
    )
    return _SECTION + written + _END_SECTION


FAMILY = Family(
    name="kimi",
    matches="kimi",
    tokens=("<think>", "</think>", _SECTION, _END_SECTION, _CALL, _ARGUMENTS, _END_CALL),
    calls=_calls,
    think_in_prompt=True,
    markup=Markup(
        call=r"<\|tool_call",
        call_bounds=(("<|tool_call_begin|>", "<|tool_call_end|>"),),
        call_opening=r"<\|tool_call",
        end_token=r"<\|im_end\|>",
    ),
)
