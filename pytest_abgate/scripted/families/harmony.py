"""gpt-oss's harmony format. Frontends render and parse it with its own vocabulary, whatever the folder holds."""

from collections.abc import Sequence

from ..cue import Output, ToolCall
from ..family import Family, Markup, as_json

SPECIAL = {
    "<|startoftext|>": 199998,
    "<|endoftext|>": 199999,
    "<|return|>": 200002,
    "<|constrain|>": 200003,
    "<|channel|>": 200005,
    "<|start|>": 200006,
    "<|end|>": 200007,
    "<|message|>": 200008,
    "<|call|>": 200012,
}
ENDS = ("<|return|>", "<|call|>")
_NEXT = "<|end|><|start|>assistant"


def _calls(calls: Sequence[ToolCall]) -> str:
    head = f"<|channel|>commentary to=functions.{calls[0].name} <|constrain|>json"
    return f"{head}<|message|>{as_json(calls[0].arguments)}<|call|>"


class Harmony(Family):
    """The family of gpt-oss, which writes reasoning, calls and text in channels and has no think tags."""

    def write(self, output: Output, *, think_is_open: bool = False) -> str:
        if output.verbatim is not None:
            return output.verbatim
        thought = f"<|channel|>analysis<|message|>{output.reasoning}{_NEXT}" if output.reasoning else ""
        if not output.calls:
            return f"{thought}<|channel|>final<|message|>{output.text}<|return|>"
        preamble = f"<|channel|>commentary<|message|>{output.text}{_NEXT}" if output.text else ""
        return thought + preamble + _calls(output.calls)

    def can_write(self, output: Output) -> bool:
        """Whether the output fits harmony, in which a call ends the turn and no think tag can be left open."""
        return len(output.calls) < 2 and not output.after and output.closes_think


FAMILY = Harmony(
    name="harmony",
    matches="gpt-oss",
    tokens=tuple(SPECIAL),
    calls=_calls,
    markup=Markup(
        call=r"to=functions\.",
        call_bounds=(("to=functions.", "}"),),
        # The last alternatives are what is left once its special tokens are stripped.
        reasoning=r"<\|channel\|>|<\|message\|>|assistant(final|analysis|commentary)",
        end_token=r"<\|(return|call)\|>",
    ),
)
