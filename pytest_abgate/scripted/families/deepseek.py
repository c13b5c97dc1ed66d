"""DeepSeek's DSML calls. The bars are U+FF5C."""

from collections.abc import Sequence

from ..cue import ToolCall
from ..family import Family, Markup, bare


def _parameter(name: str, value: object) -> str:
    kind = "true" if isinstance(value, str) else "false"
    return f'<｜DSML｜parameter name="{name}" string="{kind}">{bare(value)}</｜DSML｜parameter>\n'


def _calls(calls: Sequence[ToolCall]) -> str:
    invokes = "".join(
        f'<｜DSML｜invoke name="{call.name}">\n'
        + "".join(_parameter(name, value) for name, value in call.arguments.items())
        + "</｜DSML｜invoke>\n"
        for call in calls
    )
    return f"\n\n<｜DSML｜tool_calls>\n{invokes}</｜DSML｜tool_calls>"


FAMILY = Family(
    name="deepseek",
    matches="deepseek",
    tokens=("<think>", "</think>", "｜DSML｜"),
    calls=_calls,
    markup=Markup(
        call="</?｜DSML｜|<｜tool▁",
        call_bounds=(("invoke name=", "invoke>"), ("<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>")),
        call_opening="<｜tool▁",
        end_token="<｜end▁of▁sentence｜>",
    ),
)
