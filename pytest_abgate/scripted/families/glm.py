"""GLM's calls, with a tag for each key and each value."""

from collections.abc import Sequence

from ..cue import ToolCall
from ..family import Family, Markup, bare


def _calls(calls: Sequence[ToolCall]) -> str:
    return "".join(
        f"<tool_call>{call.name}"
        + "".join(
            f"<arg_key>{key}</arg_key><arg_value>{bare(value)}</arg_value>" for key, value in call.arguments.items()
        )
        + "</tool_call>"
        for call in calls
    )


FAMILY = Family(
    name="glm",
    matches="glm",
    tokens=tuple(f"<{end}{tag}>" for tag in ("think", "tool_call", "arg_key", "arg_value") for end in ("", "/")),
    calls=_calls,
    markup=Markup(
        call="</?tool_call>|</?arg_(key|value)>",
        call_bounds=(("<tool_call>", "</tool_call>"),),
        call_opening="<tool_call>",
        end_token=r"<\|(endoftext|observation)\|>",
    ),
)
