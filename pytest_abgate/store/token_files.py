"""The file that keeps an episode's token ids: xz-compressed JSON, with one line for each request to the arm."""

import datetime
import lzma
from array import array
from collections.abc import Sequence

import numpy as np
from pydantic import JsonValue, NonNegativeInt, TypeAdapter

from pytest_abgate.records import Record, TurnTokens


class _Line(Record):
    """One turn's ids. A prompt mostly repeats the one before, so only its new end is written."""

    repeats: NonNegativeInt
    """The number of ids at the start of the prompt that are those of the last prompt."""
    prompt: list[int]
    output: list[int]
    settings: dict[str, JsonValue] | None
    day: datetime.date


_LINES: TypeAdapter[_Line | None] = TypeAdapter(_Line | None)


def shared_start(first: "array[int]", second: "array[int]") -> int:
    """Count the ids with which both sequences begin."""
    length = min(len(first), len(second))
    differing = np.flatnonzero(np.asarray(first[:length]) != np.asarray(second[:length]))
    return int(differing[0]) if differing.size else length


def encode(turns: Sequence[TurnTokens | None]) -> bytes:
    """Write the turns' ids. A turn that has none is the line `null`."""
    lines, last_prompt = [], array("I")
    for turn in turns:
        line = None
        if turn:
            repeats = shared_start(last_prompt, turn.prompt)
            prompt, output = turn.prompt[repeats:].tolist(), turn.output.tolist()
            line = _Line(repeats=repeats, prompt=prompt, output=output, settings=turn.settings, day=turn.day)
            last_prompt = turn.prompt
        lines.append(_LINES.dump_json(line))
    return lzma.compress(b"\n".join(lines), preset=1)


def decode(data: bytes) -> list[TurnTokens | None]:
    """Read the turns' ids. Raises `ValueError` if the data is damaged."""
    turns: list[TurnTokens | None] = []
    last_prompt = array("I")
    try:
        for line in map(_LINES.validate_json, lzma.decompress(data).splitlines()):
            if line is None:
                turns.append(None)
            else:
                last_prompt = last_prompt[: line.repeats] + array("I", line.prompt)
                turns.append(TurnTokens(last_prompt, array("I", line.output), line.settings, line.day))
    except (lzma.LZMAError, OverflowError) as error:
        raise ValueError(str(error)) from None
    return turns
