"""Cuts a stream into the chunks that its cue asks for. It reaches into vLLM 0.27.1 to 0.36.

vLLM merges a stream's steps whenever its reader lags, and the scripted model is so quick that it often does. Parsers
behave differently on different chunks, so results would depend on the machine's load. Under a grammar, the engine
writes one token in each step, and those steps do have to be merged.
"""

import functools
from collections import deque
from pathlib import Path
from typing import Any

from vllm.v1.engine.output_processor import RequestOutputCollector

from .cue import last_cue
from .generation import Chunking
from .mailbox import Mailbox
from .model import chunking_of
from .vocabulary import Vocabulary, vocabulary_in


@functools.cache
def _vocabulary() -> Vocabulary:
    """Load the vocabulary of the model's folder, in which this plugin lies."""
    return vocabulary_in(Path(__file__).parents[2])


def _chunking(prompt_ids: list[int]) -> Chunking:
    if Mailbox.from_environment():
        return Chunking()
    return chunking_of(last_cue(_vocabulary().decode(prompt_ids))[0])


class CuedCollector(RequestOutputCollector):  # type: ignore[misc]
    """A collector that merges a request's steps until they make a chunk, and queues the chunks."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._later: deque[Any] = deque()
        self._chunking: Chunking | None = None
        self._unfinished: Any = None
        self._sent = 0

    def put(self, output: Any) -> None:
        if not self.aggregate or isinstance(output, Exception):
            super().put(output)
        elif chunk := self._whole_chunk(output):
            if self.output is None:
                super().put(chunk)
            else:
                self._later.append(chunk)

    def _whole_chunk(self, step: Any) -> Any:
        """Add a step to the chunk that is being made, and return that chunk if it is now whole."""
        self._chunking = self._chunking or _chunking(step.prompt_token_ids)
        chunk, self._unfinished = self._unfinished or step, None
        if chunk is not step:
            chunk.add(step, aggregate=True)
        size = sum(len(choice.token_ids) for choice in chunk.outputs)
        if size < self._chunking.after(self._sent) and not any(choice.finish_reason for choice in chunk.outputs):
            self._unfinished = chunk
            return None
        self._sent += size
        return chunk

    async def get(self) -> Any:
        return self._advancing(await super().get())

    def get_nowait(self) -> Any:
        return self._advancing(super().get_nowait())

    def _advancing(self, output: Any) -> Any:
        if self._later:
            super().put(self._later.popleft())
        return output
