"""Asks OpenAI's own client about a reply: its types are generated from the API's spec, and it has a stream reader."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import ValidationError

from pytest_abgate.wire.json_text import Json
from pytest_abgate.wire.protocol import Breach


def complaints(parts: Sequence[Json], *, streamed: bool) -> Iterator[Breach]:
    """Yield what the client objects to in a whole reply, or in the chunks of a stream."""
    try:
        if not streamed:
            ChatCompletion.model_validate(_frame(parts[0]), strict=True)
            return
        chunks = [ChatCompletionChunk.model_validate(_frame(chunk), strict=True) for chunk in _thinned(parts)]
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


def _thinned(chunks: Sequence[Json]) -> Iterator[Json]:
    """Keep two of each run of chunks that differ only in their texts. The reader takes a millisecond for each."""
    for _, run in itertools.groupby(chunks, key=_shape):
        yield from itertools.islice(run, 2)


def _shape(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: each if key in ("index", "finish_reason") else _shape(each) for key, each in value.items()}
    return list(map(_shape, value)) if isinstance(value, list) else type(value)
