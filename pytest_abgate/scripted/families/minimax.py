"""MiniMax's XML calls."""

from collections.abc import Sequence

from ..cue import ToolCall
from ..family import Family, Markup, bare


def _calls(calls: Sequence[ToolCall]) -> str:
    invokes = "".join(
        f'<invoke name="{call.name}">\n'
        + "".join(f'<parameter name="{name}">{bare(value)}</parameter>\n' for name, value in call.arguments.items())
        + "</invoke>\n"
        for call in calls
    )
    # vLLM's grammar for a forced call demands the first newline.
    return f"\n<minimax:tool_call>\n{invokes}</minimax:tool_call>"


FAMILY = Family(
    name="minimax",
    matches="minimax",
    tokens=("<think>", "</think>", "<minimax:tool_call>", "</minimax:tool_call>"),
    calls=_calls,
    think_in_prompt=True,
    markup=Markup(
        call="</?minimax:tool_call>|</?invoke[ >]|<parameter |</parameter>",
        call_bounds=(("invoke name=", "invoke>"),),
        call_opening="<minimax:tool_call>",
        end_token=r"\[e~\[",
    ),
)
