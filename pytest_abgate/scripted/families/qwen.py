"""Qwen's XML calls."""

from collections.abc import Sequence

from ..cue import ToolCall
from ..family import Family, Markup, bare


def _calls(calls: Sequence[ToolCall]) -> str:
    return "\n".join(
        f"<tool_call>\n<function={call.name}>\n"
        + "".join(f"<parameter={name}>\n{bare(value)}\n</parameter>\n" for name, value in call.arguments.items())
        + "</function>\n</tool_call>"
        for call in calls
    )


FAMILY = Family(
    name="qwen",
    matches="qwen",
    tokens=("<think>", "</think>", "<tool_call>", "</tool_call>"),
    calls=_calls,
    after_think="\n\n",
    markup=Markup(
        call="</?tool_call>|<function=|</function>|<parameter=|</parameter>",
        call_bounds=(("<tool_call>", "</tool_call>"), ("<function=", "</function>")),
        call_opening="<tool_call>",
        end_token=r"<\|(im_end|endoftext)\|>",
    ),
)
