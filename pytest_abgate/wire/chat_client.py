"""Asks OpenAI's own client about a reply: its types are generated from the API's spec, and it has a stream reader."""

import functools
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import ValidationError

from pytest_abgate.json_text import Json
from pytest_abgate.wire.protocol import Breach

_CHECKED_BY_VALUE = ("index", "finish_reason", "object", "role", "type")
_STAND_INS = {str: "text", int: 1, float: 1.0}


def complaints(parts: Sequence[Json], *, streamed: bool) -> list[Breach]:
    """List what the client objects to in a whole reply, or in the chunks of a stream.

    The client takes a millisecond for each chunk. So it is shown only their shapes, and each sequence of them once.
    """
    shapes = [_shape(_frame(part)) for part in parts]
    thinned = [shape for _, run in itertools.groupby(shapes) for shape in itertools.islice(run, 2)]
    return _complaints_about(json.dumps(thinned), streamed=streamed)


@functools.lru_cache(maxsize=1024)
def _complaints_about(parts: str, *, streamed: bool) -> list[Breach]:
    return list(_ask_the_client(json.loads(parts), streamed=streamed))


def _ask_the_client(parts: Sequence[Json], *, streamed: bool) -> Iterator[Breach]:
    try:
        if not streamed:
            ChatCompletion.model_validate(parts[0], strict=True)
            return
        chunks = [ChatCompletionChunk.model_validate(chunk, strict=True) for chunk in parts]
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(str(name) for name in problem["loc"] if not isinstance(name, int))
        kind = f"{field} is missing" if problem["type"] == "missing" else f"{field} is not as the spec has it"
        yield Breach(kind, f"{field}: {problem['msg']}, in {json.dumps(problem['input'], ensure_ascii=False)[:120]}")
        return
    reader: ChatCompletionStreamState[Any] = ChatCompletionStreamState()
    try:
        # The reader needs the first choice first, which the API does not promise.
        for chunk in sorted(chunks, key=lambda chunk: chunk.choices[0].index if chunk.choices else math.inf):
            reader.handle_chunk(chunk)
    except Exception as error:  # The reader raises whatever its bookkeeping runs into.
        yield Breach(
            "the official client cannot read the stream", f"the official client's reader raises {error!r:.160}"
        )


def _frame(part: Json) -> Json:
    """Leave out a reply's optional fields, such as `metadata`, in which servers put extensions that harm no client."""
    return {key: part[key] for key in ("id", "object", "created", "model", "choices", "usage") if key in part}


def _shape(value: Any) -> Any:
    """Put one stand-in for all the texts and numbers of which the client checks only the type."""
    if isinstance(value, dict):
        return {key: each if each is None or key in _CHECKED_BY_VALUE else _shape(each) for key, each in value.items()}
    return list(map(_shape, value)) if isinstance(value, list) else _STAND_INS.get(type(value), value)
